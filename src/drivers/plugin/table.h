// A plug-in's table, and the checks on all that it tells us.
#pragma once

#include <string>
#include <string_view>

#include "braze/plugin.h"
#include "device/target.h"

namespace braze::plugin {

class Table : public braze_plugin {
 public:
  explicit Table(const std::string& path);

  /// The file that was loaded.
  const std::string& file() const { return file_; }

  /// Throws the plug-in's own message unless the status is BRAZE_OK. `action` completes "cannot".
  void check(braze_status status, std::string_view action) const;

  /// Throws `unavailable`, naming the field, if the description makes no sense.
  device::Target target(const braze_device_info& info) const;

 private:
  [[noreturn]] void refuse(const std::string& cause) const;
  device::Syntax syntax(const braze_device_info& info) const;

  std::string file_;
};

inline std::string text_of(const char* text) {
  return text != nullptr ? text : "";
}

}  // namespace braze::plugin
