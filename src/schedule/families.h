// The families of schedules, and what fusion and the planner ask of them.
#pragma once

#include "schedule/formula/chain.h"
#include "schedule/variant.h"

namespace braze::schedule {

/// Each is a folder, whose family.cpp defines `<name>_family()`. An earlier one's variants come
/// before a later one's, and a variant that always holds and calls no library ends the list.
#define BRAZE_SCHEDULE_FAMILIES(X) \
  X(sort)                          \
  X(suppress)                      \
  X(scatter)                       \
  X(scan)                          \
  X(reduce)                        \
  X(window)                        \
  X(pointwise)                     \
  X(packed)                        \
  X(warpgroup)                     \
  X(gemv)                          \
  X(library)                       \
  X(cpu_matmul)                    \
  X(matmul)                        \
  X(attention)

struct AttentionGroup;

/// What may join an anchor in its group.
struct Acceptance {
  enum class Epilogue : std::uint8_t {
    none,
    /// The best variant launches it by itself, so joining must not cost it other company.
    separate,
    fused,
  };

  Epilogue epilogue = Epilogue::none;
  /// Whether a bias costs nothing, even where the rest of an epilogue does.
  bool bias = false;
  /// Likewise for adding a tensor of the result's size.
  bool residual = false;
  /// Whether views, casts and scales of the operands are cheaper to compute at each load than to
  /// store.
  bool operand_formulas = false;
  /// Whether even a bare anchor's variants are to see those of its sizes that are constant.
  bool keeps_sizes = false;
  /// Whether a chain with consumers may have variants, and whether one with strips may.
  bool consumers = false;
  bool strips = false;
};

/// One of a group's buffers in the layout that its variants read fastest.
struct Packing {
  int buffer;
  DType type;
  Expr count;
  /// All that tells it from another.
  std::string description;
  /// One kernel, which takes the result and then the original.
  std::function<Kernels()> build;
  /// Whether the variants read the original too, which then becomes the group's last buffer.
  bool keeps_original = false;
};

/// A family has the functions for the kinds of group that it serves. Each gives no variants for a
/// group that is not the family's.
struct Family {
  using Variants = std::vector<Variant>;

  Variants (*variants)(const Formula& dense, const Formula& strided,
                       const device::Target&) = nullptr;
  Variants (*joint_variants)(const std::vector<Formula>& dense, const device::Target&) = nullptr;

  /// The first family that answers decides, and the later ones must serve what it accepts.
  std::optional<Acceptance> (*acceptance)(const Anchor&, DType, const device::Target&) = nullptr;
  Variants (*anchored_variants)(const Anchored&, const device::Target&) = nullptr;
  Variants (*attention_variants)(const AttentionGroup&, const device::Target&) = nullptr;
  /// Again the first that answers decides, and all the group's variants must read what it asks for.
  std::vector<Packing> (*packings)(const Anchored&, const device::Target&) = nullptr;

  /// A quick test, before which no chain is made.
  bool (*takes_chains)(const Anchor&, DType, const device::Target&) = nullptr;
  Variants (*chained_variants)(const Chain&, const device::Target&) = nullptr;
};

#define BRAZE_DECLARE_FAMILY(name) Family name##_family();
BRAZE_SCHEDULE_FAMILIES(BRAZE_DECLARE_FAMILY)
#undef BRAZE_DECLARE_FAMILY

/// The variants of a group, best first. The last is the general one, whose condition is 1. None is
/// launched when all outputs are empty.
///
/// The two formulas have the same buffers and sizes. In `strided`, some sizes are strides.
std::vector<Variant> variants(const Formula& dense, const Formula& strided,
                              const device::Target& target);
std::vector<Variant> variants(const Anchored& group, const device::Target& target);
std::vector<Variant> variants(const AttentionGroup& group, const device::Target& target);

/// Horizontal fusion: variants that compute several formulas at once, which have the same buffers
/// and sizes and do not depend on each other. There may be none, and none is general.
std::vector<Variant> joint_variants(const std::vector<Formula>& dense,
                                    const device::Target& target);

/// Variants that serve some sizes better than those of the chain's groups, one after another. There
/// may be none, and none is general.
bool takes_chains(const Anchor& anchor, DType type, const device::Target& target);
std::vector<Variant> chained_variants(const Chain& chain, const device::Target& target);

/// For an anchor whose result has this type.
Acceptance acceptance(const Anchor& anchor, DType type, const device::Target& target);

/// What the group's variants would read if it `is_packed`. It can be, if all these are constants.
std::vector<Packing> packings(const Anchored& group, const device::Target& target);

/// Whether i8 or u8 activations are best beside such weights. Either costs their producer the same.
/// `given` has a zero point of 0 if either has, which spares a convolution its padding.
DType integer_operand_type(DType weights, DType given, const device::Target& target);

/// The types in which matmuls with a common operand are faster as one.
std::vector<DType> merged_matmul_types(const device::Target& target);
/// The largest head with which attention is one step, rather than matmuls around a softmax.
std::int64_t largest_attention_head(const device::Target& target);

}  // namespace braze::schedule
