#!/bin/sh
# After `make test`: runs the OpenCL driver's tests on conda-forge's implementations, which have the
# features that Debian's PoCL lacks, and checks the size of the library for phones.
# Needs micromamba.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh phone
export BRAZE_CACHE_DIR="$PWD/build/release/test-cache"
# conda-forge's HIP and its PoCL each bring a Clang to one shared LLVM, which then aborts.
unset ROCM_PATH

for package in pocl-cpu=7.1 intel-opencl-rt=2025.3.2; do
  prefix=$PWD/build/opencl/${package%=*}
  if [ ! -d "$prefix" ]; then
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$package"
  fi

  # With Debian's older libstdc++, Intel's runtime offers no device.
  run() {
    OCL_ICD_VENDORS=$prefix/etc/OpenCL/vendors LD_PRELOAD=$prefix/lib/libstdc++.so.6 \
      BRAZE_TEST_STRICT=1 "build/release/bin/$1" --gtest_brief=1 --gtest_filter="$2"
  }
  run test_drivers_opencl '*'
  run test_device '*/opencl'
  run test_codegen '*Shuffle*/opencl'
done
# Intel's runtime, the last, is the one on which the schedules use sub-groups.
run test_api_graph '*Workloads*/opencl:*WideNumbers*/opencl'

folder=build/arm64
cmake -G Ninja -B $folder -DBRAZE_OPENCL_ONLY=ON -DCMAKE_BUILD_TYPE=MinSizeRel \
  -DCMAKE_TOOLCHAIN_FILE=cmake/aarch64.cmake
cmake --build $folder
aarch64-linux-gnu-g++ -shared -s -o $folder/whole.so -Wl,--no-undefined \
  -Wl,--whole-archive $folder/src/*.a -Wl,--no-whole-archive
bytes=$(wc -c <$folder/whole.so)
echo "All of braze::jit with OpenCL alone, for AArch64, is $bytes bytes."
[ "$bytes" -lt 1500000 ]
