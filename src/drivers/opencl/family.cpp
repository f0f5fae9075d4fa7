#include "drivers/opencl/family.h"

#include <algorithm>

#include "base/error.h"

namespace braze::opencl {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The digits that come first after `word`.
std::string number_after(std::string_view text, std::string_view word) {
  constexpr std::string_view digits = "0123456789";
  const std::size_t start = text.find_first_of(digits, text.find(word));
  if (start == std::string_view::npos) {
    return "";
  }
  return std::string(text.substr(start, text.find_first_not_of(digits, start) - start));
}

/// Arm's numbers do not rise with its architectures, so each model is listed.
std::string mali_generation(const std::string& model) {
  constexpr std::pair<const char*, std::string_view> generations[] = {
      {"Bifrost", " G31 G51 G52 G71 G72 G76 "},
      {"Valhall", " G57 G68 G77 G78 G310 G510 G610 G615 G710 G715 "},
      {"5th Gen", " G620 G625 G720 G725 G925 "}};
  for (const auto& [generation, models] : generations) {
    if (contains(models, " " + model + " ")) {
      return generation;
    }
  }
  return model.starts_with('T') ? "Midgard" : "";
}

/// "Mali-G78 r1p0", "Mali-G715-Immortalis r0p0", "Immortalis-G720".
void identify_mali(Facts& facts) {
  facts.family = Family::mali;
  for (const std::string series : {"G", "T"}) {
    if (const std::string number = number_after(facts.name, "-" + series); !number.empty()) {
      facts.model = series + number;
    }
  }
  facts.generation = mali_generation(facts.model);
}

/// Older drivers name every model "QUALCOMM Adreno(TM)", and give its number in the version.
void identify_adreno(Facts& facts, std::string_view version) {
  facts.family = Family::adreno;
  for (const std::string_view text : {std::string_view(facts.name), version}) {
    if (const std::string number = number_after(text, "Adreno"); number.size() == 3) {
      facts.model = number;
      facts.generation = number.substr(0, 1) + "xx";
    }
  }
}

}  // namespace

void identify(Facts& facts, std::string_view vendor, std::string_view version) {
  // An implementation for the CPU may give the processor's maker as its vendor.
  if (!facts.is_gpu) {
    return;
  }

  if (contains(facts.name, "Adreno") || contains(version, "Adreno")) {
    identify_adreno(facts, version);
  } else if (contains(facts.name, "Mali") || contains(facts.name, "Immortalis")) {
    identify_mali(facts);
  } else if (contains(vendor, "Intel")) {
    facts.family = Family::intel;
  } else if (contains(vendor, "AMD") || contains(vendor, "Advanced Micro Devices")) {
    facts.family = Family::amd;
  } else if (contains(vendor, "NVIDIA")) {
    facts.family = Family::nvidia;
  }
}

/// These are starting points for the tuner, not measurements. A phone's compute unit holds few
/// groups at once, so small ones share the work out better; and its driver may start nothing before
/// a flush, so frequent ones keep the GPU busy while the host queues more.
FamilyDefaults defaults_for(Family family) {
  switch (family) {
    case Family::adreno:
      return {.group_items = 128, .flush_period = 16};
    case Family::mali:
      return {.group_items = 64, .flush_period = 8};
    case Family::intel:
    case Family::amd:
    case Family::nvidia:
    case Family::other:
      return {.group_items = 256, .flush_period = 64};
  }
  unreachable();
}

bool Facts::has_extension(std::string_view extension) const {
  return std::ranges::find(extensions, extension) != extensions.end();
}

std::string to_string(Family family) {
  constexpr std::array names = {"other", "Adreno", "Mali", "Intel", "AMD", "NVIDIA"};
  return names.at(static_cast<std::size_t>(family));
}

}  // namespace braze::opencl
