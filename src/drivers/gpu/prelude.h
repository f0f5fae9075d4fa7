// The header that every hand-written CUDA or HIP kernel may include, whether or not a toolkit is
// installed.
#pragma once

namespace braze::gpu {

inline constexpr const char* prelude_name = "braze/prelude.cuh";

extern const char* const prelude_text;

}  // namespace braze::gpu
