// What a kernel that was compiled for the host shares with the library that runs it.
#pragma once

struct StandInExtents {
  unsigned x, y, z;
};

struct StandInHost {
  /// Of the thread that is running.
  StandInExtents thread, threads, block, blocks;
  void (*barrier)();
  /// Gives `bits`, and gets those of that lane of the wavefront.
  unsigned long long (*shuffle)(unsigned long long bits, unsigned lane);
};

/// A module's `stand_in_kernels` lists these, and then one with no name.
struct StandInKernel {
  const char* name;
  void (*call)(void** arguments);
  /// Ends in 0.
  const unsigned long* parameter_sizes;
};
