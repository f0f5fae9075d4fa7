#include "schedule/formula/chain.h"

#include <algorithm>

#include "base/format.h"

namespace braze::schedule {

bool is_sound(const Chain& chain) {
  const Anchored& group = chain.group;
  const Formula& prologue = *chain.prologue;
  const auto is_written = [&](int buffer) {
    return std::ranges::count(prologue.writes, buffer, &Write::buffer) != 0;
  };
  const auto reads_written = [&](const Anchored::Operand& operand) {
    const auto* part = std::get_if<Anchored::Part>(&operand);
    return part != nullptr ? std::ranges::any_of(part->buffers, is_written)
                           : is_written(std::get<int>(operand));
  };

  return !prologue.scan() && !prologue.scatter && !prologue.status &&
         std::holds_alternative<int>(group.operands[0]) && reads_written(group.operands[0]) &&
         std::none_of(group.operands.begin() + 1, group.operands.end(), reads_written) &&
         !(group.epilogue && std::ranges::any_of(group.epilogue->buffers, is_written));
}

void map_expressions(Chain& chain, const std::function<Expr(const Expr&)>& replace) {
  map_expressions(chain.group, replace);
  if (chain.prologue) {
    map_expressions(*chain.prologue, replace);
  }
}

std::string to_string(const Chain& chain) {
  return braze::format("chain with constants {}\n{}\n{}", join(chain.is_constant),
                       chain.prologue ? to_string(*chain.prologue) : "", to_string(chain.group));
}

}  // namespace braze::schedule
