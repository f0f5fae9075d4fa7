// One `--arg` of `braze kernel`: a value, or a buffer with guard zones round it.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "braze/kernel.h"
#include "npy.h"

namespace braze::tools {

/// An empty text has no pieces.
std::vector<std::string> split(std::string_view text, char separator);

class KernelArgument {
 public:
  /// "f32:2", "bytes:0100", "null", "f32[2,3]:random", "i32[8]:random(0,5)", "f32[4]:0", "x.npy".
  /// A buffer with settings after it, as in "f16[64,512]:0;box=64,64;swizzle=128", is a tensor map.
  KernelArgument(const std::string& text, std::size_t position, const Device& device,
                 std::mt19937_64& random);

  bool is_buffer() const { return room_.has_value(); }
  std::int64_t element_count() const;
  /// It refers to this object.
  Argument argument() const;

  /// Gives a buffer and its guards their first contents.
  void reset() const;
  /// Throws, saying where, if a guard has been written to.
  void check_guards() const;
  Array read() const;

 private:
  void parse(const std::string& text, const Device& device, std::mt19937_64& random);
  void allocate(const Device& device);
  /// The bytes of one element of the guards.
  std::string guard() const;

  std::size_t position_;
  Array initial_;
  /// Whether it is one number, of `initial_`'s type.
  bool is_number_ = false;
  /// The guards and the elements between them.
  std::optional<Tensor> room_;
  std::optional<Tensor> passed_;
  std::optional<MappedTensor> mapped_;
  std::size_t front_bytes_ = 0;
};

/// Throws, naming the first wrong element, unless each float is within `tolerance` times one more
/// than its expected size and each integer is exact. A negative tolerance is the type's usual one.
void compare(const Array& actual, const Array& expected, double tolerance);

}  // namespace braze::tools
