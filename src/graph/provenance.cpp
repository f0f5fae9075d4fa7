#include "graph/provenance.h"

#include <algorithm>

namespace braze::graph {
namespace {

/// Equal nodes are merged, as each layer's copy of a mask is, and there may be thousands.
constexpr std::size_t most_names = 8;

}  // namespace

Provenance::Provenance(std::string name) {
  if (!name.empty()) {
    std::vector<std::string> names;
    names.push_back(std::move(name));
    names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
  }
}

std::span<const std::string> Provenance::names() const {
  return empty() ? std::span<const std::string>() : *names_;
}

void Provenance::add(const Provenance& other) {
  if (empty() || names_ == other.names_) {
    names_ = other.names_;
    return;
  }
  for (const std::string& name : other.names()) {
    if (names_->size() < most_names && std::ranges::count(*names_, name) == 0) {
      std::vector<std::string> names = *names_;
      names.push_back(name);
      names_ = std::make_shared<const std::vector<std::string>>(std::move(names));
    }
  }
}

}  // namespace braze::graph
