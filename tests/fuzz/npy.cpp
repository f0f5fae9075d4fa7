#include "tools/npy.h"

#include <stdexcept>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace braze::tools;
  Array array;
  braze::fuzz::may_refuse([&] { array = parse_npy({data, size}, "input"); });
  if (array.shape.empty() && array.bytes.empty()) {
    return 0;
  }

  const Array again = parse_npy(npy_header(array) + array.bytes, "output");
  if (again.dtype != array.dtype || again.shape != array.shape || again.bytes != array.bytes) {
    throw std::logic_error("what was read is written as another array");
  }
  return 0;
}
