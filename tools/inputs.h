// A model's inputs, from the arguments of a command.
#pragma once

#include <string>
#include <vector>

#include "braze/program.h"
#include "command.h"

namespace braze::tools {

/// Each argument is NAME=FILE.npy or FILE.npz, or for a model with one input FILE.npy.
Tensors read_inputs(const std::vector<std::string>& arguments, const Program& program);

/// Each argument is NAME=SIZE, NAME=MIN..MAX or NAME=MIN..MAX:MULTIPLE.
std::map<std::string, DimRange> read_dims(const std::vector<std::string>& arguments);

/// Those of --input, --shape and --dim.
struct CallArguments {
  std::vector<std::string> files;
  std::vector<std::string> shapes;
  std::vector<std::string> dims;

  bool empty() const { return files.empty() && shapes.empty() && dims.empty(); }
};

void add_call_options(Command& command, CallArguments& arguments);

/// An input that no file gives is all ones. It has its own --shape; or else the model's, if each
/// size of that is fixed or a --dim; or else the --shape without a name.
class Calls {
 public:
  Calls(const Program& program, const CallArguments& arguments);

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
