#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace braze::tools {

/// A name from a model need not be UTF-8.
template <typename Json>
std::string json_text(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace braze::tools
