#include "symbolic/tape.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "base/error.h"
#include "symbolic/functions.h"
#include "symbolic/node.h"

namespace braze::sym {

/// Turns expressions into steps of at most three operands, each made once.
class Tape::Recorder {
 public:
  Recorder(Tape& tape, std::span<const Expr> symbols) : tape_(tape) {
    for (std::size_t i = 0; i < symbols.size(); ++i) {
      slots_.try_emplace(symbols[i], i);
    }
    tape_.symbol_count_ = symbols.size();
    tape_.initial_.resize(symbols.size());
  }

  std::uint32_t slot(const Expr& expr) {
    if (const auto found = slots_.find(expr); found != slots_.end()) {
      return found->second;
    }
    const std::uint32_t made = record(expr);
    return slots_[expr] = made;
  }

 private:
  std::uint32_t record(const Expr& expr) {
    const std::span<const Expr> operands = expr.operands();
    if (expr.kind() == Kind::constant) {
      return new_slot(expr.value());
    }
    if (expr.kind() == Kind::symbol) {
      fail_internal("the size {} has no value", expr);
    }
    if (expr.kind() == Kind::select) {
      return step(Kind::select, slot(operands[0]), slot(operands[1]), slot(operands[2]));
    }
    if (expr.kind() == Kind::function) {
      return step(Kind::function, slot(operands.front()), slot(operands.back()),
                  slot(expr.value()));
    }

    const auto term = [&](std::size_t i) {
      const bool scaled = expr.kind() == Kind::sum && expr.coefficients()[i] != 1;
      return scaled ? step(Kind::product, slot(operands[i]), slot(expr.coefficients()[i]))
                    : slot(operands[i]);
    };
    std::uint32_t total = term(0);
    for (std::size_t i = 1; i < operands.size(); ++i) {
      total = step(expr.kind(), total, term(i));
    }
    return expr.value() == 0 ? total : step(Kind::sum, total, slot(expr.value()));
  }

  std::uint32_t step(Kind kind, std::uint32_t a, std::uint32_t b, std::uint32_t c = 0) {
    const auto [entry, is_new] = steps_.try_emplace({kind, a, b, c});
    if (is_new) {
      entry->second = new_slot(0);
      tape_.steps_.push_back({kind, a, b, c, entry->second});
    }
    return entry->second;
  }

  std::uint32_t new_slot(std::int64_t value) {
    tape_.initial_.push_back(value);
    return tape_.initial_.size() - 1;
  }

  Tape& tape_;
  std::unordered_map<Expr, std::uint32_t> slots_;
  std::map<std::tuple<Kind, std::uint32_t, std::uint32_t, std::uint32_t>, std::uint32_t> steps_;
};

namespace {

inline std::int64_t apply(Kind kind, std::int64_t a, std::int64_t b, std::int64_t c) {
  switch (kind) {
    case Kind::sum:
      return checked_add(a, b);
    case Kind::product:
      return checked_multiply(a, b);
    case Kind::floor_div:
      return floor_div(a, b);
    case Kind::mod:
      return floor_mod(a, b);
    case Kind::min:
    case Kind::all:
      return std::min(a, b);
    case Kind::max:
    case Kind::any:
      return std::max(a, b);
    case Kind::select:
      return a != 0 ? b : c;
    case Kind::equal:
      return a == b ? 1 : 0;
    case Kind::not_equal:
      return a != b ? 1 : 0;
    case Kind::less_equal:
      return a <= b ? 1 : 0;
    case Kind::function:
      return functions()[c].evaluate(a, b);
    case Kind::constant:
    case Kind::symbol:
      break;
  }
  unreachable();
}

}  // namespace

Tape::Tape(std::span<const Expr> symbols, std::span<const Expr> results) {
  Recorder recorder(*this, symbols);
  for (const Expr& result : results) {
    results_.push_back(recorder.slot(result));
  }
}

void Tape::evaluate(std::span<const std::int64_t> values, std::span<std::int64_t> results) const {
  // Most tapes fit on the stack.
  std::array<std::int64_t, 512> few;
  std::vector<std::int64_t> many(initial_.size() > few.size() ? initial_.size() : 0);
  std::int64_t* slots = many.empty() ? few.data() : many.data();

  std::copy(initial_.begin(), initial_.end(), slots);
  std::copy_n(values.begin(), symbol_count_, slots);
  for (const Step& step : steps_) {
    slots[step.result] = apply(step.kind, slots[step.a], slots[step.b], slots[step.c]);
  }
  for (std::size_t i = 0; i < results_.size(); ++i) {
    results[i] = slots[results_[i]];
  }
}

std::int64_t evaluate(const Expr& expr, const Substitution& values) {
  const Expr result = substitute(expr, values);
  if (!result.constant()) {
    fail_argument("no input gives a value to the size {}", join(symbols_of(result)));
  }
  return result.value();
}

}  // namespace braze::sym
