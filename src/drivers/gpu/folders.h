// Looking for a vendor's libraries and headers.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace braze::gpu {

using Paths = std::vector<std::filesystem::path>;

bool present(const std::filesystem::path& path);

/// What a folder holds under names that start with `prefix`, the last name first.
Paths children(const std::filesystem::path& folder, std::string_view prefix = "");

void append(Paths& paths, const Paths& more);

/// The values of those environment variables that are set.
Paths variables(std::initializer_list<const char*> names);

/// The one that Braze's own package is in, and those of the active environment.
Paths site_packages();

/// What to try for "libnvrtc" or the like, from the newest major version down: for each, the bare
/// name, which the system looks for, and then every such file in a lib folder of the roots.
std::vector<std::string> library_candidates(const Paths& roots, const std::string& stem, int newest,
                                            int oldest);

/// Tells one installation of a file from another, which a two-part version does not.
std::string stamp(const std::string& path);

}  // namespace braze::gpu
