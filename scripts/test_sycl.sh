#!/bin/sh
# Builds the SYCL plug-in and runs the conformance suite on it. Arguments go to the suite.
#
# SYCL_PREFIX is a conda environment with oneAPI's compiler and CPU runtime. Without it, micromamba
# makes one of 3.4 GB in build/sycl/oneapi.
set -eu
cd "$(dirname "$0")/.."
folder=$PWD/build/sycl
prefix=${SYCL_PREFIX:-$folder/oneapi}
preset=${PRESET:-release}

if [ ! -x "$prefix/bin/icpx" ]; then
  micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
    dpcpp_linux-64=2025.3.2 intel-opencl-rt=2025.3.2
fi
PATH=$prefix/bin:$PATH cmake -S plugins/sycl -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER="$prefix/bin/icpx" -DCMAKE_BUILD_RPATH="$prefix/lib"
cmake --build "$folder"

cmake --preset "$preset" -DBRAZE_BUILD_TESTS=ON
cmake --build --preset "$preset" -j "${JOBS:-$(nproc)}" --target braze_conformance

# A kernel takes seconds to compile, so this leaves out the tests that make hundreds. The CPU
# runtime offers no device unless its own, newer libstdc++ is the first to be loaded.
export OCL_ICD_VENDORS="$prefix/etc/OpenCL/vendors" BRAZE_CACHE_DIR="$folder/cache"
LD_PRELOAD=$prefix/lib/libstdc++.so.6 "build/$preset/bin/braze_conformance" \
  "$folder/libbraze_sycl.so" --gtest_filter='Conformance.*:Operations.*:Statements.*:*Workloads*' "$@"
