#include "base/lexer.h"

#include <algorithm>
#include <charconv>
#include <climits>

#include "base/error.h"
#include "base/letters.h"

namespace braze {
namespace {

bool starts_word(char c) {
  return (is_word_character(c) && !is_digit(c)) || c == '$';
}

bool continues_word(char c) {
  return starts_word(c) || is_digit(c);
}

std::size_t word_length(std::string_view text) {
  return std::find_if_not(text.begin(), text.end(), continues_word) - text.begin();
}

/// Takes in whatever could belong to a number, and leaves it to the reader to object. "0..n" stops
/// before the dots.
std::size_t number_length(std::string_view text) {
  std::size_t length = word_length(text);
  while (length + 1 < text.size() && is_digit(text[length + 1])) {
    const bool exponent = (text[length - 1] == 'e' || text[length - 1] == 'E') &&
                          (text[length] == '-' || text[length] == '+');
    if (text[length] != '.' && !exponent) {
      break;
    }
    length += 1 + word_length(text.substr(length + 1));
  }
  return length;
}

std::size_t punctuation_length(std::string_view text) {
  for (const char* pair : {"==", "!=", "<=", ">=", "&&", "||", "..", "->"}) {
    if (text.starts_with(pair)) {
      return 2;
    }
  }
  return 1;
}

}  // namespace

Lexer::Lexer(std::string_view text, std::string origin) : rest_(text), origin_(std::move(origin)) {
  // Lines are counted in an int.
  if (text.size() >= INT_MAX) {
    braze::fail(ErrorKind::unsupported, "{}: text must be under 2 GiB", origin_);
  }

  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (rest_.starts_with(byte_order_mark)) {
    rest_.remove_prefix(byte_order_mark.size());
  }
  token_ = scan();
}

Lexer::Token Lexer::next() {
  Token taken = std::move(token_);
  token_ = scan();
  taken_line_ = taken.line;
  return taken;
}

bool Lexer::accept(std::string_view text) {
  if ((token_.kind != Kind::word && token_.kind != Kind::punctuation) || token_.text != text) {
    return false;
  }
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) {
    fail_expected(braze::format("'{}'", text));
  }
}

std::string Lexer::name() {
  if (token_.kind != Kind::word && token_.kind != Kind::string) {
    fail_expected("a name");
  }
  return next().text;
}

std::int64_t Lexer::integer() {
  return scalar(i64).as_integer();
}

Scalar Lexer::scalar(DType type) {
  const std::string text = signed_token();
  const auto value = Scalar::parse(type, text);
  if (!value) {
    fail(braze::format("'{}' is not a value of type {}", text, type));
  }
  return *value;
}

DType Lexer::dtype() {
  const auto type = parse_dtype(token_.text);
  if (token_.kind != Kind::word || !type) {
    fail_expected("an element type");
  }
  next();
  return *type;
}

void Lexer::fail(const std::string& message) const {
  fail_argument("{}:{}: {}", origin_, taken_line_, message);
}

void Lexer::fail_expected(std::string_view what) const {
  constexpr std::size_t longest_shown = 40;
  const std::string found =
      at_end() ? "the end of the text" : "'" + token_.text.substr(0, longest_shown) + "'";
  fail_argument("{}:{}: expected {}, but found {}", origin_, token_.line, what, found);
}

std::string Lexer::signed_token() {
  const std::string sign = accept("-") ? "-" : "";
  if (token_.kind != Kind::number && token_.kind != Kind::word) {
    fail_expected("a number");
  }
  return sign + next().text;
}

Lexer::Token Lexer::scan() {
  for (bool comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
    const char c = rest_.front();
    if (c == '\n' || c == '\r') {
      line_ += rest_.starts_with("\r\n") ? 0 : 1;
      comment = false;
    } else if (c == '#') {
      comment = true;
    } else if (!comment && c != ' ' && c != '\t') {
      break;
    }
  }

  const auto take = [&](Kind kind, std::size_t length) {
    Token token{kind, std::string(rest_.substr(0, length)), line_};
    rest_.remove_prefix(length);
    return token;
  };
  if (rest_.empty()) {
    return take(Kind::end, 0);
  }

  const char c = rest_.front();
  if (c == '"') {
    return {Kind::string, scan_string(), line_};
  }
  if (is_digit(c)) {
    return take(Kind::number, number_length(rest_));
  }
  if (starts_word(c)) {
    return take(Kind::word, word_length(rest_));
  }
  if (c < '!' || c > '~') {
    fail_argument(
        "{}:{}: unexpected byte 0x{:02x}: the text must be UTF-8, with any name that is "
        "not plain ASCII in double quotes",
        origin_, line_, static_cast<unsigned>(static_cast<unsigned char>(c)));
  }
  return take(Kind::punctuation, punctuation_length(rest_));
}

std::string Lexer::scan_string() {
  std::string text;
  for (rest_.remove_prefix(1); !rest_.starts_with('"'); rest_.remove_prefix(1)) {
    if (rest_.empty() || rest_.front() == '\n') {
      fail_argument("{}:{}: a string has no closing quote", origin_, line_);
    }

    unsigned char code = 0;
    if (rest_.front() != '\\') {
      text += rest_.front();
    } else if (rest_.starts_with("\\\\") || rest_.starts_with("\\\"")) {
      rest_.remove_prefix(1);
      text += rest_.front();
    } else if (rest_.starts_with("\\x") && rest_.size() > 4 &&
               std::from_chars(&rest_[2], &rest_[4], code, 16).ptr == &rest_[4]) {
      rest_.remove_prefix(3);
      text += static_cast<char>(code);
    } else {
      fail_argument(R"({}:{}: a backslash must start \\, \" or \xNN)", origin_, line_);
    }
  }
  rest_.remove_prefix(1);
  return text;
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const unsigned code = static_cast<unsigned char>(c);
    if (code < ' ' || code == 0x7f) {
      result += braze::format("\\x{:02x}", code);
      continue;
    }
    if (c == '"' || c == '\\') {
      result += '\\';
    }
    result += c;
  }
  return result + '"';
}

std::string quoted_if_needed(std::string_view name) {
  const bool word = !name.empty() && starts_word(name.front()) && word_length(name) == name.size();
  return word ? std::string(name) : quoted(name);
}

}  // namespace braze
