// All of the kernel runtime: what the braze::jit library provides.
#pragma once

#include "braze/cache.h"
#include "braze/device.h"
#include "braze/dtype.h"
#include "braze/error.h"
#include "braze/kernel.h"
#include "braze/options.h"
#include "braze/stats.h"
#include "braze/stream.h"
#include "braze/tensor.h"
#include "braze/tensor_map.h"
#include "braze/tune.h"
