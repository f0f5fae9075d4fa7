// What is known of the indices at each place in a kernel.
#pragma once

#include <string>

#include "loops/ir.h"
#include "symbolic/facts.h"

namespace braze::loops {

/// What holds everywhere in a kernel that takes the host's sizes.
sym::Facts launch_facts(const Kernel& kernel);

/// Adds what holds in one of the blocks directly inside `statement`.
sym::Facts facts_inside(sym::Facts facts, const Statement& statement, const Block& block);

/// Adds what holds of the index that `statement` names, if it names one for the rest of its block.
void learn(sym::Facts& facts, const Statement& statement);

/// A symbol declared with what has been proved of it. In code that never runs, that can be absurd.
Expr declare(std::string name, sym::Interval range, std::int64_t divisor);

}  // namespace braze::loops
