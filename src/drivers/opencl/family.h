// Telling vendors' GPUs apart by their names, and what suits each.
#pragma once

#include <string_view>

#include "braze/opencl_facts.h"

namespace braze::opencl {

/// Sets the family, model and generation, from the name and these two of the device's strings.
void identify(Facts& facts, std::string_view vendor, std::string_view version);

struct FamilyDefaults {
  /// The work-items of a group, where the caller leaves the choice to Braze.
  int group_items;
  /// Launches between flushes.
  int flush_period;
};

FamilyDefaults defaults_for(Family family);

}  // namespace braze::opencl
