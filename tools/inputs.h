// A model's inputs, from the arguments of a command.
#pragma once

#include <string>
#include <vector>

#include "braze/program.h"

namespace braze::tools {

using Shape = std::vector<std::int64_t>;

/// Each argument is NAME=FILE.npy or FILE.npz, or for a model with one input FILE.npy.
Tensors read_inputs(const std::vector<std::string>& arguments, const Program& program);

/// For each input: its own --shape, or else its fixed shape, or else the --shape without a name.
std::vector<Shape> shapes_of(const std::vector<Port>& ports,
                             const std::vector<std::string>& arguments);

std::vector<Tensor> ones(const Program& program, const std::vector<Shape>& shapes,
                         const Stream& stream);

std::string lower_case(std::string text);

}  // namespace braze::tools
