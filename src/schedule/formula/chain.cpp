#include "schedule/formula/chain.h"

#include <algorithm>

#include "base/format.h"

namespace braze::schedule {
namespace {

bool writes(const Formula& formula, int buffer) {
  return std::ranges::count(formula.writes, buffer, &Write::buffer) != 0;
}

bool is_plain(const Formula& formula) {
  return !formula.scan() && !(formula.scatter && formula.scatter->op) && !formula.sort &&
         !formula.suppress;
}

bool can_precede(const Formula& prologue, const Anchored& group) {
  const auto is_written = [&](int buffer) { return writes(prologue, buffer); };
  const auto reads_written = [&](const Anchored::Operand& operand) {
    const auto* part = std::get_if<Anchored::Part>(&operand);
    return part != nullptr ? std::ranges::any_of(part->buffers, is_written)
                           : is_written(std::get<int>(operand));
  };

  return is_plain(prologue) && !prologue.status && std::holds_alternative<int>(group.operands[0]) &&
         reads_written(group.operands[0]) &&
         std::none_of(group.operands.begin() + 1, group.operands.end(), reads_written) &&
         !(group.epilogue && std::ranges::any_of(group.epilogue->buffers, is_written));
}

bool can_follow(const Formula& consumer, const Chain& chain) {
  const auto reads_another = [&](const Term& term) {
    const Read* read = term.as<Read>();
    const auto writes_it = [&](const Formula& each) { return writes(each, read->buffer); };
    return read != nullptr && (std::ranges::any_of(chain.consumers, writes_it) ||
                               (chain.prologue && writes_it(*chain.prologue)));
  };
  // A scatter's updates must land after its data.
  const auto shares_output = [&](const Formula& other) {
    return &other != &consumer && writes(other, consumer.writes[0].buffer);
  };
  return is_plain(consumer) && std::ranges::none_of(consumer.terms, reads_another) &&
         std::ranges::none_of(chain.consumers, shares_output);
}

bool can_skip_operand(const Chain& chain) {
  const Anchored& group = chain.group;
  const int* operand = std::get_if<int>(&group.operands[0]);
  const int* weights = std::get_if<int>(&group.operands[1]);
  const auto reads_operand = [&](const Formula& consumer) {
    return std::ranges::any_of(consumer.terms, [&](const Term& term) {
      return term.as<Read>() != nullptr && term.as<Read>()->buffer == *operand;
    });
  };
  return operand != nullptr && weights != nullptr && *weights != *operand &&
         !(group.epilogue && std::ranges::count(group.epilogue->buffers, *operand) != 0) &&
         std::ranges::none_of(chain.consumers, reads_operand);
}

}  // namespace

bool is_sound(const Chain& chain) {
  return (chain.strips.empty() || can_skip_operand(chain)) &&
         (!chain.prologue || can_precede(*chain.prologue, chain.group)) &&
         std::ranges::all_of(chain.consumers,
                             [&](const Formula& consumer) { return can_follow(consumer, chain); });
}

void map_expressions(Chain& chain, const std::function<Expr(const Expr&)>& replace) {
  map_expressions(chain.group, replace);
  if (chain.prologue) {
    map_expressions(*chain.prologue, replace);
  }
  for (Formula& consumer : chain.consumers) {
    map_expressions(consumer, replace);
  }
}

std::string to_string(const Chain& chain) {
  const auto describe = [](const Strip& strip) {
    return braze::format("strip b{} from {} for {} of {}\n", strip.buffer, strip.start, strip.width,
                         strip.pitch);
  };
  return braze::format("chain{} with constants {} and transient {}\n{}{}\n{}\n{}",
                       chain.is_for_few_rows ? " for few rows" : "", join(chain.is_constant),
                       join(chain.transient), join(chain.strips, "", describe),
                       chain.prologue ? to_string(*chain.prologue) : "", to_string(chain.group),
                       join(chain.consumers, "\n"));
}

}  // namespace braze::schedule
