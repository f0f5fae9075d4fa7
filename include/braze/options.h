#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braze {

/// When the specialised variants of a program's kernels are compiled.
enum class Variants {
  background,  ///< After the first call, a missing one compiles while the general one runs.
  wait,        ///< Before it is needed, so equal inputs in equal layouts give equal bits.
  ahead,       ///< All that the declared ranges allow, when the program is compiled.
};

/// How hard the tuner searches.
enum class Tune { off, fast, exhaustive };

/// The settings of the process. Each starts from the environment variable named beside it.
struct Options {
  std::string device;                                 ///< BRAZE_DEVICE: what Device::best() opens.
  std::string cache_dir;                              ///< BRAZE_CACHE_DIR
  std::uint64_t cache_size = std::uint64_t{1} << 30;  ///< BRAZE_CACHE_SIZE; 0 turns the cache off.
  Variants variants = Variants::background;           ///< BRAZE_VARIANTS
  Tune tune = Tune::off;                              ///< BRAZE_TUNE
  int threads = 0;                                    ///< BRAZE_THREADS; 0 is one for each core.
  bool log = false;                                   ///< BRAZE_LOG: report on standard error.
  std::string dump;                                   ///< BRAZE_DUMP: a folder for every stage.
  /// If set, it gets each line of the log instead of standard error, on any thread, whatever `log`.
  std::function<void(std::string_view line)> log_to;
  std::vector<std::string> plugins;  ///< BRAZE_PLUGINS: files, with ':' between them.
  /// BRAZE_REPLAY: what of the calls that repeat becomes CUDA graphs. By default, Braze's own
  /// kernels; with false, nothing. With true, library calls do too, and while one is recorded, no
  /// other thread of the process may wait for the whole device, as cudaDeviceSynchronize does.
  std::optional<bool> replay;
  /// BRAZE_WORKSPACE_LIMIT: a call whose temporaries need more bytes fails. 0 is no limit.
  std::uint64_t workspace_limit = 0;
  /// BRAZE_SEED: where each program's random numbers start. Without it, every program has others.
  std::optional<std::uint64_t> seed;
};

/// The current settings. Throws if an environment variable holds a value that makes no sense.
Options options();

/// Replaces the settings for all that is compiled or opened from now on.
void set_options(const Options& options);

/// While a model's loop runs, its thread calls this some times a second. What it throws ends the
/// call. Null is no check.
void set_interrupt_check(void (*check)());

}  // namespace braze
