// One variant of a plan's kernel, on its way from source to the device.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "jit/context.h"
#include "plan/plan.h"
#include "symbolic/tape.h"

namespace braze::runtime {

/// A variant that can be launched.
struct Loaded {
  plan::Code code;
  /// One for each of its launches.
  std::vector<std::shared_ptr<device::Function>> functions;
  /// From the kernel's sizes to the bytes of each scratch buffer, and then for each command: a
  /// call's sizes, and a launch's blocks, size arguments, maps and rule.
  sym::Tape numbers;
  /// By position, whether a command takes the buffer. None takes those past its end.
  std::vector<bool> takes;
};

/// Any thread may use it.
class Variant : public std::enable_shared_from_this<Variant> {
 public:
  enum class State : std::uint8_t {
    absent,
    queued,
    ready,
    /// It asks for more than the device has, or for a library that it lacks, so the next that holds
    /// takes its place.
    unfit,
    /// Its compile threw. Whoever builds it next tries again, and so gets the error.
    failed,
  };

  Variant(jit::Context& context, std::vector<sym::Expr> sizes, const plan::Variant& planned,
          std::function<std::optional<plan::Code>()> write);

  /// Null if it calls none.
  device::Library* library() const { return library_; }
  bool is_slow_to_compile() const { return is_slow_to_compile_; }
  State state() const { return state_.load(std::memory_order_acquire); }
  /// Only when it is ready.
  const Loaded& loaded() const { return loaded_; }

  /// Has it built on another thread, unless it is dropped first.
  void request(jit::Priority priority);
  /// Returns when it is ready or unfit.
  void build();

 private:
  State load();
  /// Returns whether the device can launch it.
  bool load_launch(const plan::Code::Launch& launch, Loaded& loaded,
                   std::vector<sym::Expr>& numbers);

  jit::Context& context_;
  std::vector<sym::Expr> sizes_;
  device::Library* library_;
  bool is_slow_to_compile_;
  std::function<std::optional<plan::Code>()> write_;

  std::mutex building_;
  std::atomic<State> state_;
  Loaded loaded_;
};

/// Builds the variants in parallel.
void build_all(std::span<Variant* const> variants);

}  // namespace braze::runtime
