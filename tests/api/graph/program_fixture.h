// Runs programs on each back end, and compares them with the reference.
#pragma once

#include <cstdlib>
#include <string>

#include "braze/program.h"
#include "graph/graph.h"
#include "reference/reference.h"
#include "support/on_device.h"

namespace braze::testing {

/// How an input lies in memory. In the last three, rows that are all equal have a stride of 0.
enum class Lay : std::uint8_t {
  dense,
  /// Dense, but one element into its buffer.
  shifted,
  /// With its axes in reverse order, and a gap after each element.
  scattered,
  /// With a gap of eight elements after each row. An odd number of rows runs backwards.
  sliced,
  /// With no gaps, and its last axis running backwards.
  reversed,
};

/// What fills the gaps. No result is likely to be made of it.
inline constexpr char poison = '\x7f';

Tensor to_tensor(const Device& device, const reference::Array& array, Lay lay = Lay::dense);
reference::Array to_array(const Tensor& tensor);
reference::Arrays run(const Program& program, const reference::Arrays& inputs,
                      Lay lay = Lay::dense);

/// Floats in [-2, 2], or small integers that are not negative.
reference::Array noise(DType type, const reference::Sizes& shape);

/// For each call, which is a shape for each input.
void expect_reference_results(const Program& program, const Graph& graph,
                              const std::vector<std::vector<reference::Sizes>>& calls,
                              Lay lay = Lay::dense);

/// A software OpenCL device takes seconds for each kernel, so it gets less unless all is asked for.
inline bool is_thinned(const std::string& backend) {
  return backend == "opencl" && std::getenv("BRAZE_TEST_ALL") == nullptr;
}

/// Each test gets the best variant for each call, unless it sets other options.
class Programs : public OnDevice {
 protected:
  void SetUp() override;
  void TearDown() override { set_options(before_); }

  Device device() const { return Device::open(device_->name()); }
  static void set_variants(Variants variants);

  /// Expects the reference's results for each call, which is a shape for each input.
  void check(const Graph& graph, const std::vector<std::vector<reference::Sizes>>& calls,
             Lay lay = Lay::dense) const;
  /// The graph's one output.
  std::vector<double> result(const Graph& graph, const reference::Arrays& inputs) const;

 private:
  Options before_ = options();
};

}  // namespace braze::testing
