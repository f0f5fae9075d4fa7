// Collects a group's variants for a CPU, best first, and has the styles that the rules start from.
#pragma once

#include "schedule/cpu/kernels.h"

namespace braze::schedule::cpu {

class Offers {
 public:
  Offers(const Formula& dense, const Formula& strided, const device::Target& target)
      : dense_(dense), strided_(strided), target_(target) {}

  const Formula& dense() const { return dense_; }
  const Formula& strided() const { return strided_; }
  const device::Target& target() const { return target_; }

  using Build = std::function<Kernels(const Nest&, const Style&)>;

  /// Under the style's condition and this one. Nothing is added if they cannot hold, or if a
  /// general variant is there already.
  void add(const std::string& name, const Build& build, const Nest& nest, Style style,
           const Expr& condition = 1);

  /// For dense data of any size. No vector is much longer than the extent can be.
  Style vectors(const Expr& extent) const;
  /// As `vectors`, with 32-bit indices where they help.
  Style narrow(const Nest& nest, const Expr& along) const;
  /// As `narrow`, for sizes at which no vector is put together lane by lane.
  Style tuned(const Nest& nest, const Expr& along) const;
  /// With Style::streams, where results would leave the cache before anything read them.
  Style streaming(Style style, const Nest& nest, const Expr& along) const;

  std::vector<Variant> take() && { return std::move(variants_); }

 private:
  const Formula& dense_;
  const Formula& strided_;
  const device::Target& target_;
  std::vector<Variant> variants_;
};

}  // namespace braze::schedule::cpu
