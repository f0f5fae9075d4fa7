// Which parts of the user's model a node stands for: ONNX nodes, or lines of PyTorch source.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace braze::graph {

/// A few names, for profiles and errors. It is cheap to copy, and nothing that is computed depends
/// on it.
class Provenance {
 public:
  Provenance() = default;
  explicit Provenance(std::string name);

  bool empty() const { return names_ == nullptr; }
  std::span<const std::string> names() const;

  /// Appends the names that it lacks, up to a limit.
  void add(const Provenance& other);

 private:
  std::shared_ptr<const std::vector<std::string>> names_;
};

}  // namespace braze::graph
