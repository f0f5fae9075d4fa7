#pragma once

namespace braze {

/// While one exists, a fork on another thread waits. A child inherits every lock as it stood, but
/// not the thread that would release it, so compilers and our own locks are used only under one of
/// these. Any number may exist at once, and they nest.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace braze
