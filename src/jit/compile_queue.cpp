#include "jit/compile_queue.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fork_guard.h"
#include "base/format.h"
#include "base/log.h"

namespace braze::jit {
namespace {

using Task = std::function<void()>;

/// A compiler can take hundreds of megabytes, and few programs have more kernels to make at once.
constexpr unsigned most_threads = 16;

std::atomic<CompileQueue*> shared_queue = nullptr;

void stop_shared_queue() {
  if (CompileQueue* queue = shared_queue) {
    queue->stop();
  }
}

void run_logging_failure(const Task& task) {
  try {
    task();
  } catch (const std::exception& error) {
    log_line(braze::format("background work failed: {}", error.what()));
  }
}

}  // namespace

/// The pending work changes only under a ForkGuard, so a child finds it whole.
class CompileQueue::Workers {
 public:
  explicit Workers(std::size_t limit) : limit_(limit) {}

  void submit(Task task, Priority priority) {
    const ForkGuard guard;
    std::unique_lock lock(mutex_);
    if (stopped_) {
      lock.unlock();
      // A destructor that runs during exit may be about to wait for this.
      if (priority == Priority::urgent) {
        run_logging_failure(task);
      }
      return;
    }

    pending_[static_cast<int>(priority)].push_back(std::move(task));
    start_threads();
    changed_.notify_all();
  }

  void wait_until_idle() {
    std::unique_lock lock(mutex_);
    start_threads();
    changed_.wait(lock, [&] { return running_ == 0 && (stopped_ || pending_count() == 0); });
  }

  void stop() {
    std::unique_lock lock(mutex_);
    stopped_ = true;
    std::vector<std::thread> threads = std::exchange(threads_, {});
    lock.unlock();

    changed_.notify_all();
    for (std::thread& thread : threads) {
      thread.join();
    }
  }

  /// For a forked child, which has none of the threads and cannot trust the mutex.
  std::unique_ptr<Workers> successor() {
    auto fresh = std::make_unique<Workers>(limit_);
    fresh->pending_ = std::move(pending_);
    return fresh;
  }

 private:
  std::size_t pending_count() const { return pending_[0].size() + pending_[1].size(); }

  void start_threads() {
    while (!stopped_ && threads_.size() < std::min(limit_, running_ + pending_count())) {
      threads_.emplace_back([this] {
        while (wait_for_work()) {
          run_next();
        }
      });
    }
  }

  bool wait_for_work() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopped_ || pending_count() > 0; });
    return !stopped_;
  }

  void run_next() {
    const ForkGuard guard;
    std::unique_lock lock(mutex_);
    if (stopped_ || pending_count() == 0) {
      return;
    }
    std::deque<Task>& line = pending_[0].empty() ? pending_[1] : pending_[0];
    Task task = std::move(line.front());
    line.pop_front();
    ++running_;
    lock.unlock();

    // For an exit from another thread than the main one. The newest handler runs first, and
    // compilers have added theirs since the last task.
    std::atexit(stop_shared_queue);
    run_logging_failure(task);
    task = nullptr;

    lock.lock();
    --running_;
    changed_.notify_all();
  }

  std::size_t limit_;
  std::mutex mutex_;
  std::condition_variable changed_;
  /// By priority.
  std::array<std::deque<Task>, 2> pending_;
  std::vector<std::thread> threads_;
  std::size_t running_ = 0;
  bool stopped_ = false;
};

CompileQueue::CompileQueue(int threads)
    : workers_(std::make_unique<Workers>(std::max(threads, 1))) {}

CompileQueue::~CompileQueue() {
  stop();
}

void CompileQueue::submit(std::function<void()> work, Priority priority) {
  workers_->submit(std::move(work), priority);
}

void CompileQueue::wait_until_idle() {
  workers_->wait_until_idle();
}

void CompileQueue::stop() {
  workers_->stop();
}

namespace {

/// A compiler registers destructors of its own as it runs, and those run before any older atexit
/// handler. The exiting thread's thread_local destructors run before them all.
struct MainThreadExit {
  ~MainThreadExit() {
    if (gettid() == getpid()) {
      stop_shared_queue();
    }
  }
};

void watch_for_exit() {
  thread_local const MainThreadExit watcher;
}

[[maybe_unused]] const bool loading_thread_watches = (watch_for_exit(), true);

}  // namespace

CompileQueue& CompileQueue::shared() {
  const ForkGuard guard;
  static CompileQueue& instance = []() -> CompileQueue& {
    shared_queue = new CompileQueue(std::min(std::thread::hardware_concurrency(), most_threads));
    pthread_atfork(nullptr, nullptr, [] {
      std::unique_ptr<Workers>& workers = shared_queue.load()->workers_;
      std::ignore = std::exchange(workers, workers->successor()).release();
    });
    return *shared_queue;
  }();
  return instance;
}

}  // namespace braze::jit
