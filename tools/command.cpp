#include "command.h"

#include <CLI/CLI.hpp>
#include <iostream>

namespace braze::tools {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

template <typename Value>
void add_option(CLI::App& app, const std::string& names, Value& value, const std::string& help) {
  CLI::Option* option = app.add_option(names, value, help);
  if (value != Value{}) {
    option->capture_default_str();
  }
}

/// The parser would only say that a subcommand is required, and not that a word is none.
std::string explain(const CLI::App& app, const CLI::ParseError& error) {
  const CLI::App* chosen = &app;
  std::string path = app.get_name();
  while (!chosen->get_subcommands().empty()) {
    chosen = chosen->get_subcommands().front();
    path += " " + chosen->get_name();
  }
  const std::vector<std::string> unknown = chosen->remaining();
  const std::string cause = unknown.empty() ? error.what() : "unexpected '" + unknown.front() + "'";
  return cause + " (see '" + path + " --help')";
}

}  // namespace

struct Command::Root {
  CLI::App app;
  std::vector<std::shared_ptr<void>> settings;
};

Command::Command(const std::string& name, const std::string& help, const std::string& version)
    : root_(std::make_shared<Root>()), app_(&root_->app) {
  app_->name(name)->description(help)->set_version_flag("--version", name + " " + version);
}

Command Command::subcommand(const std::string& name, const std::string& help) {
  app_->require_subcommand(1);
  return {root_, app_->add_subcommand(name, help)};
}

void Command::own(std::shared_ptr<void> settings) {
  root_->settings.push_back(std::move(settings));
}

void Command::argument(const std::string& names, std::string& value, const std::string& help) {
  app_->add_option(names, value, help)->required();
}

void Command::option(const std::string& names, std::string& value, const std::string& help) {
  add_option(*app_, names, value, help);
}

void Command::option(const std::string& names, std::int64_t& value, const std::string& help) {
  add_option(*app_, names, value, help);
}

void Command::option(const std::string& names, double& value, const std::string& help) {
  add_option(*app_, names, value, help);
}

void Command::option(const std::string& names, std::vector<std::string>& values,
                     const std::string& help) {
  app_->add_option(names, values, help)->allow_extra_args(false);
}

void Command::flag(const std::string& names, bool& value, const std::string& help) {
  app_->add_flag(names, value, help);
}

void Command::json_flag(bool& value) {
  flag("--json", value, "Report as JSON");
}

void Command::device_option(std::string& name) {
  option("-d,--device", name, "Such as cpu or cuda:0; by default, the best");
}

void Command::footer(const std::string& text) {
  app_->footer(text);
}

void Command::action(std::function<void()> run) {
  app_->callback(std::move(run));
}

int Command::main(int count, const char* const* arguments) {
  const auto report = [this](const std::string& message, int status) {
    std::cout.flush();
    std::cerr << app_->get_name() << ": " << message << '\n';
    return status;
  };

  try {
    app_->parse(count, arguments);
  } catch (const CLI::Success& request) {
    return app_->exit(request);
  } catch (const CLI::ParseError& error) {
    return report(explain(*app_, error), usage_status);
  } catch (const std::bad_alloc&) {
    return report("out of memory", failure_status);
  } catch (const std::exception& error) {
    return report(error.what(), failure_status);
  }
  return std::cout.flush() ? 0 : report("cannot write to standard output", failure_status);
}

}  // namespace braze::tools
