#!/bin/sh
# After `make test`: runs the tests of convolutions on conda-forge's oneDNN 3. Needs micromamba.
set -eu
cd "$(dirname "$0")/.."

prefix=$PWD/build/onednn
if [ ! -d "$prefix" ]; then
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge 'onednn=3.13.4=omp*'
fi

export BRAZE_CACHE_DIR="$PWD/build/release/test-cache" BRAZE_TEST_STRICT=1
export LD_PRELOAD="$prefix/lib/libstdc++.so.6 $prefix/lib/libdnnl.so.3"
build/release/bin/braze devices | grep 'oneDNN.* 3\.'
build/release/bin/test_drivers_cpu --gtest_brief=1 --gtest_filter='Onednn.*'
.venv/bin/pytest --quiet tests/python/test_onnx_convolutions.py
