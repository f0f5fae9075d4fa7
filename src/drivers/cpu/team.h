// Sharing work among the processor's threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "drivers/cpu/job.h"

namespace braze::cpu {

/// While it lasts, the work that this thread starts has at most so many. 0 is no limit.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int outer_;
};

/// How many threads a device's work may use. Every team draws on the one pool.
class Team {
 public:
  explicit Team(int size) : usual_size_(size) {}
  /// In a process that has OpenMP, the team follows OpenMP's setting instead, up to `processors`.
  Team(int size, int processors) : usual_size_(size), processors_(processors) {}

  /// What kernels are planned for.
  int usual_size() const { return usual_size_; }
  /// How many threads to give work that is worth `useful` of them, on this thread and now.
  int members_for(std::int64_t useful) const;

  /// Calls `body(member, range)`, which must not throw, until the ranges cover the items. No two
  /// calls at once have the same member. With one member, no thread is woken.
  template <typename Body>
  void share(std::int64_t items, int members, const Body& body) const {
    if (members == 1 || items <= 1) {
      return body(0, Range{0, items});
    }
    const auto call = [](const void* context, int member, Range range) {
      (*static_cast<const Body*>(context))(member, range);
    };
    Job job(items, static_cast<int>(std::min<std::int64_t>(members, items)), call, &body);
    run(job);
  }

  /// Calls `body(item)` for each item, any of which is worth a thread.
  template <typename Body>
  void for_each(std::int64_t items, const Body& body) const {
    share(items, members_for(items), [&](int /*member*/, Range range) {
      for (std::int64_t item = range.begin; item < range.end; ++item) {
        body(item);
      }
    });
  }

 private:
  int size() const;
  void run(Job& job) const;

  int usual_size_;
  /// 0 if the size is fixed.
  int processors_ = 0;
};

}  // namespace braze::cpu
