// Plans as bytes. Only the release that wrote them reads them; any other compiles the graph again.
#pragma once

#include "device/target.h"
#include "plan/bundle.h"
#include "plan/plan.h"

namespace braze::plan {

/// A plan with every variant written.
struct Built {
  Plan plan;
  /// By kernel and variant.
  std::vector<std::vector<std::optional<Code>>> code;
  /// Positions in Stored::routines.
  std::vector<std::size_t> routines;
};

/// All that a bundle holds besides its graph.
struct Stored {
  /// As plan::Routine.
  struct Routine {
    Signature inputs;
    bool takes_other_ranks = false;
    std::vector<Built> plans = {};
    std::vector<std::size_t> overloads = {};
  };

  device::Target target;
  /// Where binaries suit only the driver that made them, its compiler's identity.
  std::string compiler;
  std::vector<Port> outputs = {};
  /// The program, those of its decoder, and then the others, each after one that refers to it.
  std::vector<Routine> routines = {};
  std::size_t decoder_routines = 0;
};

/// The version, and a digest of the files that say what a plan is.
std::string_view release();

/// Constants that lie in one of the sections are referred to, and the others become sections.
std::string encode(const Stored& stored, Sections& sections);
Stored decode(std::string_view bytes, const Sections& sections);

std::string encode(const std::optional<Code>& code);
std::optional<Code> decode_code(std::string_view bytes);

/// All of the target, to tell it from another.
std::string encode(const device::Target& target);

/// Why a device with this target cannot run the plans; empty if it can.
std::string misfit(const Stored& stored, const device::Target& target);

}  // namespace braze::plan
