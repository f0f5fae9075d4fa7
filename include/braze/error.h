#pragma once

#include <stdexcept>
#include <string>

namespace braze {

enum class ErrorKind {
  invalid_argument,
  not_found,
  unsupported,
  unavailable,
  compile,
  out_of_memory,
  device,
  internal,
};

/// All that Braze throws. The message names the operation and the values at fault.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

std::string to_string(ErrorKind kind);

}  // namespace braze
