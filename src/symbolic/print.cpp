#include "base/error.h"
#include "base/lexer.h"
#include "symbolic/expr.h"
#include "symbolic/functions.h"
#include "symbolic/requirement.h"

namespace braze::sym {
namespace {

/// From the loosest to the tightest.
enum class Binding : std::uint8_t { any, all, comparison, sum, quotient, product, atom };

std::string print(const Expr& expr, Binding context);

std::string print_sum(const Expr& sum) {
  std::string text;
  const auto append = [&](std::int64_t coefficient, const Expr* monomial) {
    const bool negative = coefficient < 0;
    const bool first = text.empty();
    text += first ? (negative ? "-" : "") : (negative ? " - " : " + ");

    const std::string magnitude = std::to_string(coefficient).substr(negative ? 1 : 0);
    if (monomial == nullptr) {
      text += magnitude;
    } else if (magnitude != "1") {
      text += magnitude + "*" + print(*monomial, Binding::product);
    } else {
      text += print(*monomial, first && negative ? Binding::product : Binding::quotient);
    }
  };

  for (const bool negative : {false, true}) {
    for (std::size_t i = 0; i < sum.operands().size(); ++i) {
      if ((sum.coefficients()[i] < 0) == negative) {
        append(sum.coefficients()[i], &sum.operands()[i]);
      }
    }
  }
  if (sum.value() != 0) {
    append(sum.value(), nullptr);
  }
  return text;
}

std::pair<std::string, Binding> print_bare(const Expr& expr) {
  const std::span<const Expr> operands = expr.operands();
  const auto list = [&](const char* separator, Binding context) {
    return join(operands, separator, [&](const Expr& part) { return print(part, context); });
  };
  const auto call = [&](const std::string& name) {
    return std::pair(name + "(" + list(", ", Binding::any) + ")", Binding::atom);
  };

  switch (expr.kind()) {
    case Kind::constant:
      return {std::to_string(expr.value()), expr.value() < 0 ? Binding::sum : Binding::atom};
    case Kind::symbol:
      return {quoted_if_needed(expr.name()), Binding::atom};
    case Kind::sum:
      return {print_sum(expr), Binding::sum};
    case Kind::product:
      return {list("*", Binding::atom), Binding::product};
    case Kind::floor_div:
      return {list(" / ", Binding::atom), Binding::quotient};
    case Kind::mod:
      return {list(" % ", Binding::atom), Binding::quotient};
    case Kind::min:
      return call("min");
    case Kind::max:
      return call("max");
    case Kind::select:
      return call("select");
    case Kind::equal:
      return {list(" == ", Binding::sum), Binding::comparison};
    case Kind::not_equal:
      return {list(" != ", Binding::sum), Binding::comparison};
    case Kind::less_equal:
      if (operands[0].kind() == Kind::sum && operands[0].value() == 1) {
        return {print(operands[0] - 1, Binding::sum) + " < " + print(operands[1], Binding::sum),
                Binding::comparison};
      }
      return {list(" <= ", Binding::sum), Binding::comparison};
    case Kind::all:
      return {list(" && ", Binding::comparison), Binding::all};
    case Kind::any:
      return {list(" || ", Binding::comparison), Binding::any};
    case Kind::function:
      return call(std::string(functions()[expr.value()].name));
  }
  unreachable();
}

std::string print(const Expr& expr, Binding context) {
  const auto [text, binding] = print_bare(expr);
  return binding < context ? "(" + text + ")" : text;
}

}  // namespace

std::string to_string(const Expr& expr) {
  return print(expr, Binding::any);
}

std::string explain(const Requirement& requirement, const Substitution& values) {
  std::string text = requirement.message;
  std::size_t from = 0;
  for (const std::vector<Expr>& shape : requirement.shapes) {
    const std::size_t slot = text.find("{}", from);
    if (slot == std::string::npos) {
      break;
    }

    const std::string sizes =
        join(shape, ", ", [&](const Expr& size) { return to_string(substitute(size, values)); });
    text.replace(slot, 2, "[" + sizes + "]");
    from = slot + sizes.size() + 2;
  }
  return text;
}

}  // namespace braze::sym
