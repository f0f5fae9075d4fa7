#include <cctype>
#include <vector>

#include "tests/fuzz/load.h"

namespace braze::fuzz {
namespace {

/// The words and numbers, as views of the text.
std::vector<std::string_view> words_of(std::string_view text) {
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::vector<std::string_view> words;
  for (auto end = text.begin(); end != text.end();) {
    const auto start = std::find_if(end, text.end(), is_letter);
    end = std::find_if_not(start, text.end(), is_letter);
    if (start != end) {
      words.emplace_back(start, end);
    }
  }
  return words;
}

/// Replaces a number by another, or a word by one that is followed by the same mark: a function by
/// a function, a type by a type. Gives nothing if it finds none.
std::string mutated(const std::string& text, Dice& dice) {
  const std::vector<std::string_view> words = words_of(text);
  for (std::size_t tries = words.size(); tries > 0; --tries) {
    const std::string_view old = words[dice.below(words.size())];
    const std::string_view other = words[dice.below(words.size())];
    const bool is_number = std::isdigit(static_cast<unsigned char>(old[0])) != 0;
    if (is_number || (old != other && *old.end() == *other.end())) {
      return std::string(text).replace(
          old.data() - text.data(), old.size(),
          is_number && !dice.one_in(4) ? std::to_string(dice.number()) : std::string(other));
    }
  }
  return "";
}

}  // namespace
}  // namespace braze::fuzz

std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room, unsigned seed) {
  using namespace braze::fuzz;
  Dice dice(seed);
  return deliver(dice.one_in(4) ? "" : mutated({data, size}, dice), data, size, room);
}

int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  return braze::fuzz::load("braze graph 1\n" + std::string(data, size));
}
