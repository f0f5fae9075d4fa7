// From source text to something that a device loads. A compiler needs no device.
#pragma once

#include <string>
#include <vector>

namespace braze::device {

struct Source {
  /// What messages call it.
  std::string name;
  std::string text;
  std::vector<std::string> options;
};

struct Binary {
  std::string bytes;
};

class Compiler {
 public:
  virtual ~Compiler() = default;

  /// All that decides the output besides the Source: library, version, architecture. It is part
  /// of every cache key, so it should be cheap.
  virtual std::string identity() = 0;

  /// Throws `compile`, with the compiler's log. Several threads may compile at once.
  virtual Binary compile(const Source& source) = 0;
};

}  // namespace braze::device
