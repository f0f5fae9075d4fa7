#include "schedule/lower/breaks.h"

#include <map>

namespace braze::schedule {

void read_around_breaks(Scope& scope, Site& row, const Pass& pass, std::span<Site> sites) {
  KernelBuilder& builder = scope.builder;
  const int lanes = sites[0].lanes();
  const Expr unbroken = sites[0].place().lanes.unbroken(scope.table, scope.facts);
  if (unbroken.constant()) {
    return;
  }
  std::vector<Expr> are_unbroken;
  for (const Site& site : sites) {
    are_unbroken.push_back(site.at(unbroken, 0));
  }

  std::map<TermId, loops::BufferId> found;
  for (const TermId id : pass.terms) {
    const Term& term = scope.table.formula[id];
    if (term.as<Read>() != nullptr || term.as<Index>() != nullptr) {
      found[id] =
          builder.allocate("found", loops::Space::local, term.type, std::ssize(sites) * lanes);
    }
  }

  const auto read = [&](bool is_unbroken) {
    for (int i = 0; i < std::ssize(sites); ++i) {
      Position place = sites[i].place();
      place.lanes.is_unbroken = is_unbroken;
      Site site(row, place);
      for (const auto& [id, buffer] : found) {
        builder.store({buffer, i * lanes}, builder.widen(site[id], lanes));
      }
    }
  };
  builder.branch(all_of(are_unbroken), [&] { read(true); }, [&] { read(false); });

  for (int i = 0; i < std::ssize(sites); ++i) {
    for (const auto& [id, buffer] : found) {
      sites[i].define(id, builder.load({buffer, i * lanes}, lanes));
    }
  }
}

}  // namespace braze::schedule
