#include "graph/conditions.h"

#include <algorithm>

#include "base/error.h"
#include "symbolic/tape.h"

namespace braze::graph {
namespace {

/// Whether it holds only where a size is 0, as `0 <= -n` does for the slice `x[-n:]`.
bool needs_an_empty_size(const sym::Expr& condition) {
  return condition.kind() == sym::Kind::less_equal && condition.operands()[1] == 0 &&
         condition.operands()[0].bounds().lower == 0;
}

}  // namespace

sym::Expr Conditions::simplify(const sym::Expr& expr) const {
  if (expr.constant()) {
    return expr;
  }
  if (assumed_.contains(expr)) {
    return 1;
  }
  if (const auto known = simplified_.find(expr); known != simplified_.end()) {
    return known->second;
  }

  const sym::Expr simpler = facts_.simplify(expr);
  return simplified_[expr] = assumed_.contains(simpler) ? 1 : simpler;
}

Shape Conditions::simplify(Shape shape) const {
  for (sym::Expr& size : shape) {
    size = simplify(size);
  }
  return shape;
}

bool Conditions::proves(const sym::Expr& condition) const {
  return simplify(condition) == 1;
}

void Conditions::guard(const sym::Expr& condition) {
  if (proves(condition)) {
    return;
  }
  if (is_late(condition)) {
    throw LateGuard();
  }
  guards_.push_back(condition);
  assume(condition);
}

bool Conditions::is_late(const sym::Expr& expr) const {
  return !late_.empty() && std::ranges::any_of(symbols_of(expr), [&](const sym::Expr& symbol) {
    return late_.contains(symbol);
  });
}

void Conditions::require(sym::Requirement requirement) {
  if (proves(requirement.condition)) {
    return;
  }
  if (!may_hold(requirement.condition)) {
    fail_argument("{}", sym::explain(requirement, sample_ != nullptr ? *sample_ : Sample()));
  }

  assume(requirement.condition);
  requirement.message.insert(0, context_);
  requirements_.push_back(std::move(requirement));
}

void Conditions::set_context(std::string context) {
  // Braces in a message stand for shapes.
  std::ranges::replace(context, '{', '(');
  std::ranges::replace(context, '}', ')');
  context_ = std::move(context);
}

bool Conditions::decide(const sym::Expr& likely) {
  const bool is_doubted = sample_ == nullptr && needs_an_empty_size(likely);
  const bool holds = proves(likely) || (may_hold(likely) && !is_doubted);
  if (!simplify(likely).constant()) {
    guard(holds ? likely : sym::negation(likely));
  }
  return holds;
}

Stretched Conditions::decide_broadcast(const sym::Expr& first, const sym::Expr& second) {
  const std::pair key(first.fingerprint(), second.fingerprint());
  if (const auto known = broadcasts_.find(key); known != broadcasts_.end()) {
    return known->second;
  }
  return broadcasts_[key] = decide_new_broadcast(first, second);
}

Stretched Conditions::decide_new_broadcast(const sym::Expr& first, const sym::Expr& second) {
  const std::pair<sym::Expr, Stretched> choices[] = {
      {sym::equal(first, second), Stretched::neither},
      {sym::equal(first, 1), Stretched::first},
      {sym::equal(second, 1), Stretched::second},
  };
  for (const auto& [condition, answer] : choices) {
    if (proves(condition)) {
      return answer;
    }
  }
  for (const auto& [condition, answer] : choices) {
    if (may_hold(condition)) {
      guard(condition);
      return answer;
    }
  }

  guard(sym::not_equal(first, 1));
  guard(sym::not_equal(second, 1));
  return Stretched::neither;
}

bool Conditions::may_hold(const sym::Expr& condition) const {
  return sample_ != nullptr && !is_late(condition) ? sym::evaluate(condition, *sample_) != 0
                                                   : simplify(condition) != 0;
}

void Conditions::assume(const sym::Expr& condition) {
  const sym::Expr simpler = simplify(condition);
  for (const sym::Expr& form : {condition, simpler}) {
    if (!form.constant()) {
      assumed_.insert(form);
    }
  }
  facts_.assume(condition);
  // Clearing it would keep its buckets, and go through them all at each new fact.
  simplified_ = decltype(simplified_)();
}

}  // namespace braze::graph
