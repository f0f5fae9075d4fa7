// Throwing braze::Error with a formatted message.
#pragma once

#include "base/format.h"
#include "braze/error.h"

namespace braze {

template <typename... Values>
[[noreturn]] void fail(ErrorKind kind, Pattern<Values...> pattern, const Values&... values) {
  throw Error(kind, braze::format<Values...>(pattern, values...));
}

/// The caller's mistake.
template <typename... Values>
[[noreturn]] void fail_argument(Pattern<Values...> pattern, const Values&... values) {
  fail<Values...>(ErrorKind::invalid_argument, pattern, values...);
}

/// Our mistake.
template <typename... Values>
[[noreturn]] void fail_internal(Pattern<Values...> pattern, const Values&... values) {
  throw Error(ErrorKind::internal,
              "internal error: " + braze::format<Values...>(pattern, values...));
}

/// Follows an exhaustive switch.
[[noreturn]] void unreachable();

}  // namespace braze
