// A model's inputs, from the arguments of a command.
#pragma once

#include <string>
#include <vector>

#include "braze/program.h"

namespace braze::tools {

/// Each argument is NAME=FILE.npy or FILE.npz, or for a model with one input FILE.npy.
Tensors read_inputs(const std::vector<std::string>& arguments, const Program& program);

/// "N", or "MIN..MAX" where either may be left out; then perhaps ":MULTIPLE".
std::optional<DimRange> parse_range(std::string_view text);

/// The calls that --input and --shape describe. An input that no file gives is all ones, and has
/// its own --shape, or else its fixed shape, or else the --shape without a name.
class Calls {
 public:
  Calls(const Program& program, const std::vector<std::string>& files,
        const std::vector<std::string>& shapes);

  /// Whether a size is a range.
  bool vary() const;

  /// The first has the least sizes, the second the greatest, and the others random ones. Sizes stay
  /// equal if the model gives them one name, or if they are one range along the same axis.
  Tensors inputs(std::size_t call, const Stream& stream) const;

 private:
  struct Ones {
    Port port;
    std::vector<DimRange> shape;
  };

  Tensors read_;
  std::vector<Ones> ones_;
};

std::string lower_case(std::string text);

}  // namespace braze::tools
