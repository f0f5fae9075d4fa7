#include "symbolic/parse.h"

#include <algorithm>

#include "base/error.h"
#include "symbolic/functions.h"
#include "symbolic/simplifier.h"

namespace braze::sym {
namespace {

using Lookup = std::function<std::optional<Expr>(const std::string&)>;

/// Keeps the recursion within any thread's stack.
constexpr int max_nesting = 100;
/// A chain such as a % b % c nests the result without nesting the text.
constexpr int max_divisions = 1000;

/// One method for each level of C's precedence.
class Parser {
 public:
  Parser(Lexer& lexer, const Lookup& lookup) : lexer_(lexer), lookup_(lookup) {}

  Expr disjunction() {
    std::vector<Expr> parts = {conjunction()};
    while (lexer_.accept("||")) {
      parts.push_back(conjunction());
    }
    return parts.size() == 1 ? parts[0] : any_of(parts);
  }

 private:
  Expr conjunction() {
    std::vector<Expr> parts = {comparison()};
    while (lexer_.accept("&&")) {
      parts.push_back(comparison());
    }
    return parts.size() == 1 ? parts[0] : all_of(parts);
  }

  Expr comparison() {
    Expr left = sum();
    if (lexer_.accept("==")) {
      return equal(left, sum());
    }
    if (lexer_.accept("!=")) {
      return not_equal(left, sum());
    }
    if (lexer_.accept("<")) {
      return less(left, sum());
    }
    if (lexer_.accept("<=")) {
      return less_equal(left, sum());
    }
    if (lexer_.accept(">")) {
      return less(sum(), left);
    }
    if (lexer_.accept(">=")) {
      return less_equal(sum(), left);
    }
    return left;
  }

  /// Adding one term at a time would take the square of their number.
  Expr sum() {
    Expr first = term();
    std::optional<Expr> next = addend();
    if (!next) {
      return first;
    }

    Terms terms = terms_of(first);
    for (; next; next = addend()) {
      std::ranges::move(terms_of(*next), std::back_inserter(terms));
      if (terms.size() > 2 * max_terms) {
        terms = terms_of(collect(terms));
      }
    }
    return Simplifier().sum(terms);
  }

  std::optional<Expr> addend() {
    if (lexer_.accept("+")) {
      return term();
    }
    return lexer_.accept("-") ? std::optional(-term()) : std::nullopt;
  }

  Expr term() {
    Expr total = factor();
    while (divisions_ <= max_divisions) {
      if (lexer_.accept("*")) {
        total = total * factor();
      } else if (lexer_.accept("/")) {
        ++divisions_;
        total = total / factor();
      } else if (lexer_.accept("%")) {
        ++divisions_;
        total = total % factor();
      } else {
        return total;
      }
    }
    lexer_.fail(braze::format("an expression has more than {} divisions", max_divisions));
  }

  Expr factor() {
    if (++depth_ > max_nesting) {
      lexer_.fail(braze::format("an expression is nested more than {} deep", max_nesting));
    }
    Expr result = primary();
    --depth_;
    return result;
  }

  Expr primary() {
    if (lexer_.accept("-")) {
      // The least integer has no positive counterpart.
      if (lexer_.peek().text == std::to_string(INT64_MIN).substr(1)) {
        lexer_.next();
        return INT64_MIN;
      }
      return -factor();
    }
    if (lexer_.accept("!")) {
      return negation(factor());
    }
    if (lexer_.accept("(")) {
      Expr inner = disjunction();
      lexer_.expect(")");
      return inner;
    }

    const Lexer::Kind kind = lexer_.peek().kind;
    if (kind == Lexer::Kind::number) {
      return lexer_.integer();
    }
    if (kind != Lexer::Kind::word && kind != Lexer::Kind::string) {
      lexer_.fail_expected("a size");
    }

    const std::string name = lexer_.name();
    if ((name == "min" || name == "max" || name == "select") && lexer_.accept("(")) {
      const std::vector<Expr> x = arguments(name == "select" ? 3 : 2);
      return name == "select" ? select(x[0], x[1], x[2])
             : name == "min"  ? min(x[0], x[1])
                              : max(x[0], x[1]);
    }
    if (const Function* function = find_function(name); function != nullptr && lexer_.accept("(")) {
      return call(*function, arguments(function->arity));
    }
    const std::optional<Expr> symbol = lookup_(name);
    if (!symbol) {
      lexer_.fail(braze::format("'{}' is not a declared size", name));
    }
    return *symbol;
  }

  std::vector<Expr> arguments(std::size_t count) {
    std::vector<Expr> all = {disjunction()};
    while (all.size() < count) {
      lexer_.expect(",");
      all.push_back(disjunction());
    }
    lexer_.expect(")");
    return all;
  }

  Lexer& lexer_;
  const Lookup& lookup_;
  int depth_ = 0;
  int divisions_ = 0;
};

}  // namespace

Expr parse_expr(Lexer& lexer, const Lookup& lookup) {
  return Parser(lexer, lookup).disjunction();
}

}  // namespace braze::sym
