// Timing the steps of a call, beside what memory and arithmetic would allow.
#pragma once

#include "inspect/trial.h"

namespace braze::jit {
class Context;
}

namespace braze::inspect {

/// The sorted times of each of some pieces of work, which run one after another a few times over.
std::vector<std::vector<double>> times_of_each(device::Stream& stream, std::size_t count,
                                               const std::function<void(std::size_t)>& work);

/// Fills in the times of an explanation that has the trial's steps.
void profile(const Trial& trial, Explanation& explanation);

/// Measures the rates that the explanation still lacks, and fills in each step's bound.
void find_bounds(jit::Context& context, Explanation& explanation);

/// The bytes that a large copy reads and writes in a second.
double copy_rate(jit::Context& context);
/// The multiplications and additions that a large matmul of such operands does in a second.
double matmul_rate(jit::Context& context, DType type);

}  // namespace braze::inspect
