// An explanation as text, as JSON, as a Chrome trace and as a page.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>

#include "braze/explain.h"

namespace braze::tools {

/// Such as "step 3 (reduction, kernel 1, variant 'rows')".
std::string title_of(const Explanation& explanation, std::size_t step);
/// Its time and share of its bound. Empty without a profile.
std::string speed_of(const Explanation& explanation, std::size_t step);
/// The kernels to show, each with its title. With a call, those that it runs.
std::map<std::size_t, std::string> shown_kernels(const Explanation& explanation);

std::string as_text(const Explanation& explanation);
nlohmann::ordered_json as_json(const Explanation& explanation);
nlohmann::ordered_json as_trace(const Explanation& explanation);
/// It needs no other file, and has no script.
std::string as_page(const Explanation& explanation, const std::string& title);

std::optional<std::size_t> first_difference(const Explanation& explanation);
std::string check_as_text(const Explanation& explanation);
nlohmann::ordered_json check_as_json(const Explanation& explanation);

}  // namespace braze::tools
