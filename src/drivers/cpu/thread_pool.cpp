#include "drivers/cpu/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <climits>
#include <memory>
#include <mutex>
#include <span>
#include <system_error>
#include <thread>

#include "base/fork_guard.h"
#include "drivers/cpu/host.h"

namespace braze::cpu {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A few times what it takes to wake a thread, and longer than the serial work between two of a
/// model's kernels, or between two calls from Python.
constexpr auto spin_time = 200us;
/// Longer than any wake-up, and shorter than the scheduler's time slice.
constexpr auto crowded_delay = 500us;
/// A job that comes during a yield starts late, by several microseconds in a sandbox. This is still
/// a small part of a time slice.
constexpr auto yield_interval = 50us;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

enum class Stage : std::uint32_t { idle, offered, working };

/// What a worker and the caller that holds it tell each other. std::atomic's own wait spins as it
/// likes, and counts the waiters of many addresses together.
class Mailbox {
 public:
  Stage stage() const { return stage_; }

  bool advance(Stage from, Stage to) { return stage_.compare_exchange_strong(from, to); }

  void post(Stage stage) {
    stage_ = stage;
    if (sleepers_ > 0) {
      syscall(SYS_futex, &stage_, FUTEX_WAKE_PRIVATE, INT_MAX);
    }
  }

  /// Calls `pause` while the stage lasts, for a short time, and then sleeps. It may return early.
  void wait_out(Stage stage, void (*pause)()) {
    for (const auto end = Clock::now() + spin_time; stage_ == stage; pause()) {
      if (Clock::now() > end) {
        ++sleepers_;
        syscall(SYS_futex, &stage_, FUTEX_WAIT_PRIVATE, stage, nullptr);
        --sleepers_;
        return;
      }
    }
  }

 private:
  std::atomic<Stage> stage_ = Stage::idle;
  std::atomic<int> sleepers_ = 0;
};

class alignas(64) Worker {
 public:
  /// False if another job, or this one, holds the worker.
  bool offer(Job& job, int member) {
    Job* none = nullptr;
    if (job_ != nullptr || !job_.compare_exchange_strong(none, &job)) {
      return false;
    }
    member_ = member;
    mailbox_.post(Stage::offered);
    return true;
  }

  /// Withdraws the job's offer, or else waits for the worker's last piece.
  void dismiss(const Job& job) {
    if (job_ != &job) {
      return;
    }
    if (!mailbox_.advance(Stage::offered, Stage::idle)) {
      // Yielding would give a whole time slice away for a wait of microseconds.
      while (mailbox_.stage() == Stage::working) {
        mailbox_.wait_out(Stage::working, relax);
      }
    }
    job_ = nullptr;
  }

  /// A worker yields while it is idle, so on a busy processor it loses its turn between jobs, where
  /// nobody waits for it, rather than within a piece.
  [[noreturn]] void serve(cpu_set_t processors) {
    sched_setaffinity(0, sizeof processors, &processors);
    pthread_setname_np(pthread_self(), "braze-worker");
    while (true) {
      mailbox_.wait_out(Stage::idle, give_way);
      if (mailbox_.advance(Stage::offered, Stage::working)) {
        job_.load()->help(member_);
        mailbox_.post(Stage::idle);
      }
    }
  }

  static inline std::atomic<bool> was_crowded = false;

 private:
  static void give_way() {
    thread_local Clock::time_point last_yield;
    const auto start = Clock::now();
    if (start - last_yield < yield_interval) {
      return relax();
    }
    sched_yield();
    last_yield = Clock::now();
    if (last_yield - start > crowded_delay) {
      was_crowded = true;
    }
  }

  Mailbox mailbox_;
  std::atomic<Job*> job_ = nullptr;
  int member_ = 0;
};

/// Workers start when they are first wanted, and last as long as the process.
class Pool {
 public:
  std::span<Worker> first(int count) {
    if (started_ < count) {
      start(count);
    }
    return std::span(workers_).first(std::min<int>(count, started_));
  }

  /// A child of a fork has none of the threads.
  void forget_workers() {
    for (int i = 0; i < started_; ++i) {
      std::construct_at(&workers_[i]);
    }
    started_ = 0;
  }

 private:
  void start(int count);

  std::array<Worker, max_threads - 1> workers_;
  std::atomic<int> started_ = 0;
  std::mutex mutex_;
};

constinit Pool pool;

void Pool::start(int count) {
  const ForkGuard guard;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { pool.forget_workers(); });

  const cpu_set_t processors = process_affinity();
  const std::scoped_lock lock(mutex_);
  try {
    for (; started_ < count; ++started_) {
      std::thread(&Worker::serve, &workers_[started_], processors).detach();
    }
  } catch (const std::system_error&) {
    // The process may have no more threads, and the work needs none.
    return;
  }
}

}  // namespace

void run_on_pool(Job& job, int threads) {
  const std::span<Worker> workers = pool.first(threads - 1);
  int members = 1;
  do {
    for (auto each = workers.begin(); members < job.members() && each != workers.end(); ++each) {
      members += each->offer(job, members) ? 1 : 0;
    }
  } while (job.run_piece(0));

  for (Worker& worker : workers) {
    worker.dismiss(job);
  }
}

bool pool_was_crowded() {
  return Worker::was_crowded && Worker::was_crowded.exchange(false);
}

}  // namespace braze::cpu
