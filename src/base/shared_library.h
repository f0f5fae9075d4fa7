// Vendors' libraries are opened at run time, so that one binary runs with or without them.
#pragma once

#include <string>
#include <vector>

namespace braze {

/// A library that stays loaded to the end of the process: few vendors' libraries survive unloading.
class SharedLibrary {
 public:
  /// Opens the first of `names` that the process already holds, or else the first that loads.
  /// If none does, throws `unavailable`, saying that `what` is missing and why.
  SharedLibrary(const std::string& what, const std::vector<std::string>& names);

  /// The name under which it was opened.
  const std::string& name() const { return name_; }

  /// Null if there is no such symbol.
  void* find(const char* symbol) const;

  /// Points `function` at the symbol, or throws `unavailable`.
  template <typename Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  void* require(const char* symbol) const;

  std::string name_;
  void* handle_ = nullptr;
};

/// The path of the loaded file that holds an address.
std::string file_holding(const void* address);
/// The library or the program that Braze is linked into.
std::string own_file();

}  // namespace braze
