// The letters of names in C, whatever the locale.
#pragma once

#include <algorithm>
#include <string_view>

namespace braze {

inline bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

inline bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || is_digit(c);
}

inline bool is_c_identifier(std::string_view name) {
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_word_character);
}

}  // namespace braze
