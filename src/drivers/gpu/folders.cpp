#include "drivers/gpu/folders.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "base/format.h"
#include "base/shared_library.h"

namespace braze::gpu {

namespace fs = std::filesystem;

bool present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Paths children(const fs::path& folder, std::string_view prefix) {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator child(folder, error); child != fs::directory_iterator();
       child.increment(error)) {
    if (child->path().filename().native().starts_with(prefix)) {
      found.push_back(child->path());
    }
  }
  std::ranges::sort(found, std::greater());
  return found;
}

void append(Paths& paths, const Paths& more) {
  paths.insert(paths.end(), more.begin(), more.end());
}

Paths variables(std::initializer_list<const char*> names) {
  Paths paths;
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      paths.emplace_back(value);
    }
  }
  return paths;
}

Paths site_packages() {
  const fs::path own = own_file();
  Paths sites;
  if (own.is_absolute()) {
    sites.push_back(own.parent_path().parent_path());
  }
  for (const fs::path& prefix : variables({"VIRTUAL_ENV", "CONDA_PREFIX"})) {
    for (const fs::path& python : children(prefix / "lib", "python3")) {
      sites.push_back(python / "site-packages");
    }
  }
  return sites;
}

std::vector<std::string> library_candidates(const Paths& roots, const std::string& stem, int newest,
                                            int oldest) {
  std::vector<std::string> names;
  for (int major = newest; major >= oldest; --major) {
    const std::string name = braze::format("{}.so.{}", stem, major);
    names.push_back(name);
    for (const fs::path& root : roots) {
      for (const fs::path& file : {root / "lib64" / name, root / "lib" / name}) {
        if (present(file)) {
          names.push_back(file);
        }
      }
    }
  }
  return names;
}

std::string stamp(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return braze::format("{} {} {}", path, status.st_size, status.st_mtime);
}

}  // namespace braze::gpu
