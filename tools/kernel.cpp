// `braze kernel`: compiles one kernel, then runs, checks, tunes and times it.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <stdexcept>

#include "braze/tune.h"
#include "command.h"
#include "elements.h"
#include "files.h"
#include "json.h"
#include "kernel_argument.h"

namespace braze::tools {
namespace {

using Json = nlohmann::ordered_json;
using Texts = std::vector<std::string>;

struct Settings {
  std::string file, name, device;
  Texts defines, include_dirs, headers, flags;
  Texts arguments;
  std::int64_t seed = 0;
  std::string elements, grid_stride, grid, block, per_thread, cluster, shared;
  Texts expected, saved;
  std::string tolerance;
  std::string tune;
  Texts parameters;
  bool time = false;
  bool json = false;
};

/// Says which part of the command line an error is about.
template <typename Action>
auto about(const std::string& subject, Action action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    throw std::runtime_error(subject + ": " + error.what());
  }
}

std::pair<std::string, std::string> assignment(const char* option, const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) {
    throw std::invalid_argument(fmt::format("{} '{}' has no '='", option, text));
  }
  return {text.substr(0, equals), text.substr(equals + 1)};
}

std::int64_t parse_integer(const std::string& text) {
  return static_cast<std::int64_t>(parse_number(i64, text));
}

TuneOptions tune_options(const Settings& settings) {
  const std::array<std::string_view, 3> modes = {"off", "fast", "exhaustive"};
  const auto* const mode = std::ranges::find(modes, settings.tune);
  if (mode == modes.end() && !settings.tune.empty()) {
    throw std::invalid_argument("--tune is '" + settings.tune +
                                "', but must be off, fast or exhaustive");
  }

  TuneOptions options{.mode = mode == modes.end() ? braze::options().tune
                                                  : static_cast<Tune>(mode - modes.begin())};
  for (const std::string& text : settings.parameters) {
    const auto [name, list] = assignment("--parameter", text);
    for (const std::string& value : split(list.empty() ? "," : list, ',')) {
      options.parameters[name].push_back(
          about("--parameter " + name, [&] { return parse_integer(value); }));
    }
  }
  return options;
}

Kernel compile(const Settings& settings, const Device& device, const Parameters& parameters) {
  const std::string extension = std::filesystem::path(settings.file).extension();
  if (extension == ".ptx" || extension == ".cubin" || extension == ".fatbin" ||
      extension == ".hsaco") {
    return device.load_binary(read_file(settings.file), settings.name);
  }

  CompileOptions options{.include_dirs = settings.include_dirs, .flags = settings.flags};
  for (const std::string& text : settings.defines) {
    auto [macro, value] = assignment("-D", text.find('=') == text.npos ? text + "=1" : text);
    options.defines[macro] = std::move(value);
  }
  for (const auto& [macro, value] : parameters) {
    options.defines[macro] = std::to_string(value);
  }
  for (const std::string& text : settings.headers) {
    const auto [name, file] = assignment("--header", text);
    options.headers[name] = read_file(file);
  }
  return device.compile_file(settings.file, settings.name, options);
}

/// Up to three numbers, each of which may be the name of a tuned parameter.
Dim3 parse_extents(const char* option, const std::string& text, const Parameters& parameters) {
  return about(option, [&] {
    std::vector<std::int64_t> extents;
    for (const std::string& word : split(text, ',')) {
      extents.push_back(parameters.contains(word) ? parameters.at(word) : parse_integer(word));
    }
    if (extents.size() > 3) {
      throw std::invalid_argument("'" + text + "' has more than three extents");
    }
    extents.resize(3, 1);
    return Dim3(extents[0], extents[1], extents[2]);
  });
}

/// The kernel's arguments, and what is to be done with them.
class Bench {
 public:
  Bench(const Settings& settings, const Device& device) : settings_(settings) {
    std::mt19937_64 random(settings.seed);
    for (const std::string& text : settings.arguments) {
      about("--arg '" + text + "'",
            [&] { held_.emplace_back(text, held_.size(), device, random); });
    }
    for (const KernelArgument& argument : held_) {
      arguments_.push_back(argument.argument());
    }
  }

  const std::vector<Argument>& arguments() const { return arguments_; }

  Launch launch(const Parameters& parameters) const {
    const auto parsed = [&](const char* option, const std::string& text) {
      return parse_extents(option, text, parameters);
    };
    Launch how = coverage(parameters)
                     .per_thread(parsed("--per-thread", settings_.per_thread))
                     .cluster(parsed("--cluster", settings_.cluster));
    if (!settings_.shared.empty()) {
      how = how.shared_bytes(parsed("--shared", settings_.shared).x);
    }
    return settings_.block.empty() ? how : how.block(parsed("--block", settings_.block));
  }

  bool has_work(const Parameters& parameters) const {
    const auto [x, y, z] = extents(parameters);
    return x != 0 && y != 0 && z != 0;
  }

  void reset() const { std::ranges::for_each(held_, &KernelArgument::reset); }

  void run_guarded(const Kernel& kernel, const Launch& how) const {
    reset();
    kernel.launch_with(how, arguments_);
    kernel.device().default_stream().synchronize();
    for (std::size_t index = 0; index < held_.size(); ++index) {
      about(fmt::format("argument {}", index + 1), [&] { held_[index].check_guards(); });
    }
  }

  /// Results are saved first: the wrong ones are those that someone wants to look at.
  void save_and_compare() const {
    for (const std::string& text : settings_.saved) {
      const auto [position, file] = assignment("--save", text);
      about("--save " + text, [&] { write_npy(file, buffer(position).read()); });
    }
    for (const std::string& text : settings_.expected) {
      const auto [position, file] = assignment("--expect", text);
      about("--expect " + text,
            [&] { compare(buffer(position).read(), read_npy(file), tolerance()); });
    }
  }

  /// Launches go back to back in batches, so that the host's delay is not counted.
  double median_seconds(const Kernel& kernel, const Launch& how) const {
    constexpr double batch_seconds = 2e-3;
    const Stream stream = kernel.device().default_stream();
    const auto time_batch = [&](int launches) {
      const Event start = stream.record();
      for (int count = 0; count < launches; ++count) {
        kernel.launch_with(how, arguments_);
      }
      return stream.record().seconds_since(start) / launches;
    };

    const int launches = static_cast<int>(std::clamp(batch_seconds / time_batch(1), 1.0, 200.0));
    std::array<double, 11> times{};
    std::ranges::generate(times, [&] { return time_batch(launches); });
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

 private:
  Dim3 extents(const Parameters& parameters) const {
    const Settings& given = settings_;
    if (!given.elements.empty() + !given.grid_stride.empty() + !given.grid.empty() > 1) {
      throw std::invalid_argument("give only one of --elements, --grid-stride and --grid");
    }
    for (const auto& [option, text] :
         {std::pair("--grid", given.grid), std::pair("--grid-stride", given.grid_stride),
          std::pair("--elements", given.elements)}) {
      if (!text.empty()) {
        return parse_extents(option, text, parameters);
      }
    }
    const auto first = std::ranges::find_if(held_, &KernelArgument::is_buffer);
    return first == held_.end() ? 1 : first->element_count();
  }

  Launch coverage(const Parameters& parameters) const {
    const auto [x, y, z] = extents(parameters);
    if (!settings_.grid.empty()) {
      return grid({x, y, z}, 1);
    }
    return settings_.grid_stride.empty() ? elements(x, y, z) : grid_stride(x, y, z);
  }

  const KernelArgument& buffer(const std::string& position) const {
    const std::int64_t number = parse_integer(position);
    if (number < 1 || number > std::ssize(held_) || !held_[number - 1].is_buffer()) {
      throw std::invalid_argument("argument " + position + " is not a buffer; the first is 1");
    }
    return held_[number - 1];
  }

  double tolerance() const {
    return settings_.tolerance.empty() ? -1 : std::abs(parse_number(f64, settings_.tolerance));
  }

  const Settings& settings_;
  std::vector<KernelArgument> held_;
  std::vector<Argument> arguments_;
};

std::string spelled(const Parameters& parameters) {
  std::string text;
  for (const auto& [name, value] : parameters) {
    text += fmt::format("{}={} ", name, value);
  }
  return text;
}

void show_trial(const Trial& trial) {
  fmt::print(stderr, "{}block {},{},{}: {}\n", spelled(trial.parameters), trial.block.x,
             trial.block.y, trial.block.z,
             trial.problem.empty() ? fmt::format("{:.2f} us", trial.seconds * 1e6)
                                   : "dropped: " + trial.problem);
}

Json describe(const Kernel& kernel) {
  const Resources resources = kernel.resources();
  return {{"kernel", kernel.name()},
          {"device", kernel.device().name()},
          {"registers", resources.registers},
          {"local_bytes", resources.local_bytes},
          {"shared_bytes", resources.shared_bytes},
          {"max_block_threads", resources.max_block_threads}};
}

Json run(const Settings& settings, const Kernel& kernel, const Parameters& first,
         TuneOptions tuning) {
  const Bench bench(settings, kernel.device());
  Tuned chosen = {kernel, bench.launch(first), first};
  const bool tuned = tuning.mode != Tune::off || !settings.tune.empty();
  bench.run_guarded(chosen.kernel, chosen.launch);
  if (tuned) {
    bench.reset();
    tuning.progress = show_trial;
    chosen = tune(
        kernel, [&](const Parameters& parameters) { return bench.launch(parameters); },
        bench.arguments(), tuning);
    bench.run_guarded(chosen.kernel, chosen.launch);
  }
  bench.save_and_compare();

  Json report = describe(chosen.kernel);
  if (bench.has_work(chosen.parameters)) {
    const auto [grid, block, occupancy] = chosen.kernel.configuration(chosen.launch);
    report["grid"] = {grid.x, grid.y, grid.z};
    report["block"] = {block.x, block.y, block.z};
    report["occupancy"] = occupancy;
  }
  report["compared"] = settings.expected.size();
  if (tuned) {
    report["parameters"] = chosen.parameters;
    report["trials"] = chosen.trials;
  }
  if (settings.time) {
    report["seconds"] = bench.median_seconds(chosen.kernel, chosen.launch);
  }
  return report;
}

void print_text(const Json& report) {
  for (const auto& [key, value] : report.items()) {
    if (key == "seconds") {
      fmt::print("{:<19}{:.2f} us\n", "time", value.get<double>() * 1e6);
    } else {
      fmt::print("{:<19}{}\n", key, value.is_string() ? value.get<std::string>() : value.dump());
    }
  }
}

/// Unless a device is named, the file's extension says whose language it is in.
Device device_for(const Settings& settings) {
  if (!settings.device.empty()) {
    return Device::open(settings.device);
  }
  const std::map<std::string, std::string> backends = {
      {".cu", "cuda"}, {".ptx", "cuda"},  {".cubin", "cuda"}, {".fatbin", "cuda"},
      {".hip", "hip"}, {".cl", "opencl"}, {".ll", "cpu"}};
  const auto found = backends.find(std::filesystem::path(settings.file).extension());
  return found != backends.end() && options().device.empty() ? Device::open(found->second)
                                                             : Device::best();
}

void kernel_command(const Settings& settings) {
  if (!settings.grid.empty() && settings.block.empty()) {
    throw std::invalid_argument("--grid needs --block");
  }
  const TuneOptions tuning = tune_options(settings);
  Parameters first;
  for (const auto& [name, values] : tuning.parameters) {
    first[name] = values.front();
  }

  const Device device = device_for(settings);
  const Kernel kernel = compile(settings, device, first);
  if (!kernel.log().empty()) {
    fmt::print(stderr, "{}\n", kernel.log());
  }

  const bool launches = !settings.arguments.empty() || !settings.expected.empty() ||
                        !settings.saved.empty() || settings.time || !settings.tune.empty() ||
                        !(settings.elements + settings.grid_stride + settings.grid).empty();
  const Json report = launches ? run(settings, kernel, first, tuning) : describe(kernel);
  if (settings.json) {
    fmt::print("{}", json_text(report));
  } else {
    print_text(report);
  }
}

}  // namespace

void add_kernel(Command& braze) {
  Command command = braze.subcommand("kernel", "Compile, run, check, time and tune one kernel");
  auto& settings = command.keep<Settings>();
  command.argument("file", settings.file, "Source in the device's language, PTX or a binary");
  command.argument("--name", settings.name, "The kernel, such as 'sum<float, 256>'");
  command.option("-d,--device", settings.device, "By default, one that suits the file's extension");

  command.option("-D,--define", settings.defines, "MACRO or MACRO=VALUE");
  command.option("-I,--include", settings.include_dirs, "A folder that #include searches");
  command.option("--header", settings.headers, "NAME=FILE: what #include finds under that name");
  command.option("--flag", settings.flags, "An option for the compiler: --flag=--use_fast_math");

  command.option("-a,--arg", settings.arguments, "The next argument, as below");
  command.option("--seed", settings.seed, "For the random numbers");

  command.option("--elements", settings.elements,
                 "X,Y,Z: a thread for each; by default, for each element of the first buffer");
  command.option("--grid-stride", settings.grid_stride, "X,Y,Z elements, for a kernel that loops");
  command.option("--grid", settings.grid, "X,Y,Z blocks");
  command.option("--block", settings.block, "X,Y,Z threads");
  command.option("--per-thread", settings.per_thread, "X,Y,Z elements that each thread covers");
  command.option("--cluster", settings.cluster, "X,Y,Z blocks");
  command.option("--shared", settings.shared, "Bytes of dynamic shared memory");

  command.option("--expect", settings.expected, "N=FILE.npy: what argument N must hold afterwards");
  command.option("--tolerance", settings.tolerance, "For --expect; by default it suits the type");
  command.option("--save", settings.saved, "N=FILE.npy: where to write argument N afterwards");
  command.flag("--time", settings.time, "Measure the time of a launch");
  command.option("--tune", settings.tune, "off, fast or exhaustive");
  command.option("--parameter", settings.parameters,
                 "MACRO=1,2,4: values to tune over; the launch's extents may name it");
  command.json_flag(settings.json);

  command.footer(
      "Arguments count from 1. With none, the kernel is only compiled.\n"
      "  f32:2.5  i32:7  bytes:0100  null    values\n"
      "  f32[64,112]:0                       a buffer filled with a constant\n"
      "  f32[64]:random  i32[8]:random(0,5)  or with random numbers\n"
      "  x.npy                               or from a file\n"
      "  'f16[512,64]:0;box=128,64;swizzle=128'  any of those as a tensor map");
  command.action([&settings] { kernel_command(settings); });
}

}  // namespace braze::tools
