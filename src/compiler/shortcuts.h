// Steps that do the work of several others, at the sizes where one of their variants holds.
#pragma once

#include "compiler/planner.h"

namespace braze::compiler {

/// For a plan that has none yet. They may overlap: a call takes the first that holds, and goes on
/// behind the steps that it replaces.
struct Shortcut {
  plan::Step step;
  /// Those steps.
  std::size_t first;
  std::size_t count = 0;
};

/// Whether none of those steps is a copy that may be skipped, or lets a caller update a tensor in
/// place, which a shortcut would prevent.
bool can_replace(const plan::Plan& plan, const Shortcut& shortcut);

/// For each buffer, the last step that needs it. For the caller's, that is beyond all steps.
std::vector<std::size_t> last_uses_of(const plan::Plan& plan);

/// Puts each before the first step that it replaces, and keeps the order of those that share that.
void insert_shortcuts(Planned& planned, std::vector<Shortcut> shortcuts);

}  // namespace braze::compiler
