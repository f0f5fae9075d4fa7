#include <fmt/core.h>

#include "braze/device.h"
#include "command.h"
#include "json.h"

namespace braze::tools {
namespace {

void print_text(const Backend& backend) {
  for (const Device& device : backend.devices) {
    fmt::print("{:<10}{} ({})\n", device.name(), device.description(), device.architecture());
  }
  if (!backend.problem.empty()) {
    fmt::print("{:<10}unavailable: {}\n", backend.name, backend.problem);
  }
  for (const Backend::Library& library : backend.libraries) {
    if (library.detail != backend.problem) {
      fmt::print("{:<10}  {}{}: {}\n", "", library.name, library.found ? "" : " (missing)",
                 library.detail);
    }
  }
}

nlohmann::ordered_json to_json(const Backend& backend) {
  nlohmann::ordered_json json = {{"name", backend.name},
                                 {"available", !backend.devices.empty()},
                                 {"problem", backend.problem},
                                 {"devices", nlohmann::ordered_json::array()},
                                 {"libraries", nlohmann::ordered_json::array()}};
  for (const Device& device : backend.devices) {
    json["devices"].push_back({{"name", device.name()},
                               {"description", device.description()},
                               {"architecture", device.architecture()}});
  }
  for (const Backend::Library& library : backend.libraries) {
    json["libraries"].push_back(
        {{"name", library.name}, {"found", library.found}, {"detail", library.detail}});
  }
  return json;
}

void list_devices(bool as_json) {
  nlohmann::ordered_json json;
  for (const Backend& backend : backends()) {
    if (as_json) {
      json["backends"].push_back(to_json(backend));
    } else {
      print_text(backend);
    }
  }
  if (as_json) {
    fmt::print("{}", json_text(json));
  }
}

}  // namespace

void add_devices(Command& braze) {
  Command command = braze.subcommand("devices", "List the devices, and say why others are absent");
  bool& json = command.keep<bool>();
  command.json_flag(json);
  command.action([&json] { list_devices(json); });
}

}  // namespace braze::tools
