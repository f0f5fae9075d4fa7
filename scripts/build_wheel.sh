#!/bin/sh
# Builds dist/braze-*.whl, which serves Python 3.12 and later and carries its own LLVM.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh build python wheel

work=$PWD/build/portable
mkdir -p "$work"

from_conda_forge() {
  prefix=$1
  shift
  [ -d "$prefix" ] || micromamba create --yes --quiet --channel conda-forge --prefix "$prefix" "$@"
}

# Only these can build for the stable ABI.
find_python() {
  for python in "${PYTHON:-python3}" python3.12 python3.13 python3.14; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
      return
    fi
  done
  if ! command -v micromamba >/dev/null; then
    echo "The wheel is built with Python 3.12 or later: make wheel PYTHON=/path/to/python" >&2
    exit 1
  fi
  from_conda_forge "$work/python" python=3.12
  python=$work/python/bin/python
}

if [ ! -x "$work/venv/bin/auditwheel" ]; then
  find_python
  "$python" -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet --requirement scripts/requirements-wheel.txt
fi
export PATH="$work/venv/bin:$PATH" CXX="${CXX:-c++}"

if [ -z "${ONNXRUNTIME_ROOT:-}" ] && command -v micromamba >/dev/null; then
  export ONNXRUNTIME_ROOT="$PWD/build/onnxruntime"
  from_conda_forge "$ONNXRUNTIME_ROOT" --no-deps 'onnxruntime-cpp=1.24=*cpu'
fi

newest_llvm=$(printf '%s\n' /usr/lib/llvm-*/lib/libLLVMPasses.a | sort --version-sort | tail -n 1)

rm -f "$work"/*.whl
pip wheel . --no-deps --no-build-isolation --wheel-dir "$work" \
  --config-settings build-dir=build/abi3 \
  --config-settings wheel.py-api=cp312 \
  --config-settings cmake.define.BRAZE_LLVM_CONFIG="${newest_llvm%/lib/*}/bin/llvm-config"
auditwheel repair --wheel-dir dist "$work"/*.whl

if [ -z "${ONNXRUNTIME_ROOT:-}" ]; then
  echo "The wheel has no provider for onnxruntime, since ONNXRUNTIME_ROOT names no headers." >&2
fi
