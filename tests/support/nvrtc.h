#pragma once

#include "braze/error.h"
#include "drivers/cuda/nvrtc_api.h"
#include "drivers/cuda/toolkit.h"
#include "support/child.h"
#include "support/skip.h"

namespace braze::testing {

/// It asks in a child, since a process never lets go of a compiler.
inline bool has_nvrtc() {
  const pid_t child = start_child([] {
    try {
      cuda::NvrtcApi{cuda::newest_major};
    } catch (const Error&) {
      _exit(1);
    }
  });
  int status = 0;
  return waitpid(child, &status, 0) >= 0 && status == 0;
}

}  // namespace braze::testing
