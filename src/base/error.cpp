#include "base/error.h"

namespace braze {

std::string to_string(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument:
      return "invalid argument";
    case ErrorKind::not_found:
      return "not found";
    case ErrorKind::unsupported:
      return "unsupported";
    case ErrorKind::unavailable:
      return "unavailable";
    case ErrorKind::compile:
      return "compile";
    case ErrorKind::out_of_memory:
      return "out of memory";
    case ErrorKind::device:
      return "device";
    case ErrorKind::internal:
      return "internal";
  }
  unreachable();
}

void unreachable() {
  fail_internal("an enumeration holds a value that it does not define");
}

}  // namespace braze
