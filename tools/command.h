// Declaring a subcommand and its options without including the parser, which is slow to compile.
//
//   void add_greet(Command& braze) {
//     Command command = braze.subcommand("greet", "Say hello");
//     auto& settings = command.keep<Settings>();
//     command.argument("name", settings.name, "Whom to greet");
//     command.json_flag(settings.json);
//     command.action([&settings] { greet(settings); });
//   }
//
// A subcommand fails by throwing: the message goes to standard error and the exit status is 1.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "braze/device.h"
#include "braze/error.h"

namespace CLI {
class App;
}

namespace braze::tools {

[[noreturn]] inline void refuse(const std::string& message) {
  throw Error(ErrorKind::invalid_argument, message);
}

inline Device open_device(const std::string& name) {
  return name.empty() ? Device::best() : Device::open(name);
}

/// The command or one of its subcommands. Each variable's value when it is declared is its default.
class Command {
 public:
  Command(const std::string& name, const std::string& help, const std::string& version);

  /// A command that has subcommands requires one of them.
  Command subcommand(const std::string& name, const std::string& help);

  /// A value that lives as long as the command does, to hold what is parsed.
  template <typename Settings>
  Settings& keep() {
    auto settings = std::make_shared<Settings>();
    own(settings);
    return *settings;
  }

  /// A required positional argument, or with a name such as "--target" a required option.
  void argument(const std::string& names, std::string& value, const std::string& help);

  /// `names` is "--output" or "-o,--output".
  void option(const std::string& names, std::string& value, const std::string& help);
  void option(const std::string& names, std::int64_t& value, const std::string& help);
  void option(const std::string& names, double& value, const std::string& help);
  /// May be repeated, with one value each time.
  void option(const std::string& names, std::vector<std::string>& values, const std::string& help);

  void flag(const std::string& names, bool& value, const std::string& help);
  void json_flag(bool& value);
  /// For open_device.
  void device_option(std::string& name);

  /// Text that --help shows after the options.
  void footer(const std::string& text);

  /// What to do, once all is parsed, if this subcommand was chosen.
  void action(std::function<void()> run);

  /// Parses the command line, runs the chosen action and returns the exit status.
  int main(int count, const char* const* arguments);

 private:
  struct Root;

  Command(std::shared_ptr<Root> root, CLI::App* app) : root_(std::move(root)), app_(app) {}

  void own(std::shared_ptr<void> settings);

  std::shared_ptr<Root> root_;
  CLI::App* app_;
};

}  // namespace braze::tools
