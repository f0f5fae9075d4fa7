// Text formatting. Only fmt's light header is included here: the formatter itself is compiled once.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <type_traits>

namespace braze {
namespace detail {

std::string vformat(fmt::string_view pattern, fmt::format_args arguments);

/// Our own types print through a to_string found beside them.
template <typename T>
decltype(auto) printable(const T& value) {
  if constexpr (!std::is_convertible_v<T, std::string_view> && !std::is_arithmetic_v<T> &&
                requires { to_string(value); }) {
    return to_string(value);
  } else {
    return (value);
  }
}

template <typename T>
using Printable = decltype(printable(std::declval<const T&>()));

template <typename... Values>
std::string format_printables(fmt::string_view pattern, const Values&... values) {
  return detail::vformat(pattern, fmt::make_format_args(values...));
}

}  // namespace detail

/// A format string, checked against its arguments at compile time.
template <typename... Values>
using Pattern = fmt::format_string<detail::Printable<Values>...>;

template <typename... Values>
std::string format(Pattern<Values...> pattern, const Values&... values) {
  return detail::format_printables(pattern, detail::printable(values)...);
}

/// The items as `print` writes them, with the separator between.
template <typename Range, typename Print>
std::string join(const Range& items, std::string_view separator, Print print) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += before;
    text += print(item);
    before = separator;
  }
  return text;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return braze::format("{}", item); });
}

}  // namespace braze
