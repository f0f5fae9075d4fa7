// The tokens of Braze's text forms: graphs, kernels and the size expressions in both.
//
// Tokens are words (identifiers), numbers, "quoted strings" and punctuation. `#` starts a comment.
// Line ends are white space, and a byte-order mark is skipped.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/scalar.h"

namespace braze {

class Lexer {
 public:
  enum class Kind : std::uint8_t { word, number, string, punctuation, end };

  struct Token {
    Kind kind = Kind::end;
    /// For a string, its contents with the escapes undone.
    std::string text;
    int line = 1;
  };

  /// `origin` is what errors call the text, which must outlive the lexer.
  Lexer(std::string_view text, std::string origin);

  const Token& peek() const { return token_; }
  Token next();
  bool at_end() const { return token_.kind == Kind::end; }

  /// Takes the next token if it is this word or punctuation.
  bool accept(std::string_view text);
  void expect(std::string_view text);

  /// A word or a string.
  std::string name();
  /// With an optional minus sign.
  std::int64_t integer();
  /// As to_string(Scalar) writes it.
  Scalar scalar(DType type);
  DType dtype();

  /// Throws `invalid_argument`: "origin:line: message", for the line of the last token taken.
  [[noreturn]] void fail(const std::string& message) const;
  /// Throws "origin:line: expected what, but found the next token".
  [[noreturn]] void fail_expected(std::string_view what) const;

 private:
  Token scan();
  std::string scan_string();
  std::string signed_token();

  std::string_view rest_;
  std::string origin_;
  int line_ = 1;
  int taken_line_ = 1;
  Token token_;
};

/// The text in double quotes, with `\"`, `\\` and `\xNN` for control characters.
std::string quoted(std::string_view text);

/// The name as it stands if it is a word, and otherwise quoted.
std::string quoted_if_needed(std::string_view name);

}  // namespace braze
