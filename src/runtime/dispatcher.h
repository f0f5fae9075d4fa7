// From a call to its launch list, through the plan that serves it.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/executable.h"
#include "runtime/unrolling.h"

namespace braze::runtime {

/// Any thread may use it.
class Dispatcher {
 public:
  /// Plans for the calls that are like the one given.
  using Planner = std::function<plan::Compiled(const sym::Substitution& sample)>;

  /// With a `sibling`, the two have its options, and one copy of each constant.
  Dispatcher(plan::Signature signature, Planner planner, jit::Context& context,
             const Dispatcher* sibling = nullptr, const Options& settings = options());

  const plan::Signature& signature() const { return binder_.signature(); }

  /// Adds a plan before any call asks for it.
  void adopt(plan::Compiled compiled);
  /// The plans that it has now, the oldest first.
  std::vector<plan::Compiled> plans();
  std::vector<std::shared_ptr<const Executable>> executables();

  /// `alignments` are those of Sizes. With `settled`, the list is one that no compile will better.
  std::shared_ptr<const LaunchList> launches_for(std::span<const Layout> inputs,
                                                 std::span<const int> alignments, bool settled,
                                                 const Unrolling* unrolling = nullptr);

 private:
  struct Known {
    /// Null if it was dropped before its key recurred.
    std::shared_ptr<const LaunchList> list;
    bool has_recurred = false;
  };
  /// By the bytes of the call's layouts and alignments.
  using Lists = std::unordered_map<std::string, Known>;

  void remember(const std::string& key, const std::shared_ptr<const LaunchList>& list);
  std::shared_ptr<const Executable> executable_for(std::span<const std::int64_t> values);
  std::shared_ptr<const Executable> add(plan::Compiled compiled);

  const Binder binder_;
  const Planner planner_;
  jit::Context& context_;
  const Listing listing_;

  std::mutex planning_;
  const std::shared_ptr<Constants> constants_;
  std::vector<std::shared_ptr<const Executable>> executables_;

  std::mutex remembering_;
  Lists lists_;
  /// The keys of the lists, the oldest first.
  std::deque<std::string> keys_;
};

}  // namespace braze::runtime
