#include "base/lexer.h"

#include <gtest/gtest.h>

#include "braze/error.h"

namespace braze {
namespace {

std::vector<std::string> tokens(std::string_view text) {
  std::vector<std::string> found;
  for (Lexer lexer(text, "test"); !lexer.at_end();) {
    found.push_back(lexer.next().text);
  }
  return found;
}

TEST(Lexer, SplitsNumbersWordsAndPunctuation) {
  const std::vector<std::string> expected = {"0", "..", "n", "<=", "1.5e-3", "-", "$i", "a \"b\""};
  EXPECT_EQ(tokens(R"(0..n<=1.5e-3-$i "a \"b\"" # comment)"), expected);
}

TEST(Lexer, IgnoresAByteOrderMarkAndAnyLineEnd) {
  EXPECT_EQ(tokens("\xef\xbb\xbfx # one\r\ny # two\rz"), tokens("x y z"));
}

TEST(Lexer, ErrorsNameTheLine) {
  Lexer lexer("x\r\n\r\ny", "file");
  lexer.expect("x");
  try {
    lexer.expect("=");
    FAIL();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "file:3: expected '=', but found 'y'");
  }
  EXPECT_THROW(tokens("\"open"), Error);
}

}  // namespace
}  // namespace braze
