// Variants that leave the anchor to one of the target's libraries. The library takes as much of the
// epilogue as it can, and a pointwise kernel does the rest, in place where the group allows.
#include <algorithm>

#include "base/overloaded.h"
#include "schedule/families.h"
#include "schedule/formula/bias.h"
#include "schedule/formula/indexing.h"

namespace braze::schedule {
namespace {

using Matmul = MatmulSizes<Expr>;
using Convolution = ConvolutionSizes<Expr>;

const device::LibraryTraits* library_for(const Anchor& anchor, DType type,
                                         const device::Target& target) {
  const auto found =
      std::ranges::find_if(target.libraries, [&](const device::LibraryTraits& library) {
        return match(
            anchor,
            [&](const Matmul&) { return std::ranges::count(library.matmul_types, type) != 0; },
            [&](const Convolution&) {
              return std::ranges::count(library.convolution_types, type) != 0;
            },
            [](const auto&) { return false; });
      });
  return found != target.libraries.end() ? &*found : nullptr;
}

/// A library is not called with nothing to add up, and has other kernels for a single column.
bool adds_bias(const device::LibraryTraits& library, const Anchor& anchor) {
  const auto* matmul = std::get_if<Matmul>(&anchor);
  return library.adds_bias && matmul != nullptr && matmul->batch == 1 && matmul->n != 1 &&
         matmul->k.bounds().lower > 0;
}

/// The general kernel of a pointwise formula, with its extents as arguments. A first call waits for
/// those of all the layers, which then have a few sources between them. Nothing if the formula
/// depends on more than an element's position and its column.
std::optional<Kernels> for_any_extents(Formula formula, const device::Target& target) {
  std::vector<Expr> indices;
  std::vector<Expr> extents;
  for (const Axis& axis : formula.axes) {
    indices.push_back(axis.index);
    extents.push_back(axis.extent);
  }
  if (indices.size() < 2) {
    return std::nullopt;
  }

  const Expr rows = sym::symbol("any_rows");
  const Expr width = sym::symbol("any_width");
  const Expr row = sym::symbol("$any_row");
  const Expr column = sym::symbol("$any_column");
  const Expr position = flatten(indices, extents);
  bool is_plain = true;
  formula.axes.clear();
  formula.spans.clear();
  map_expressions(formula, [&](const Expr& index) {
    is_plain &= index == position || index == indices.back() || index.constant();
    return index == position ? row * width + column : index == indices.back() ? column : index;
  });
  if (!is_plain) {
    return std::nullopt;
  }

  formula.axes = {{row, rows}, {column, width}};
  formula.sizes = {rows, width};
  formula.spans = {rows * width};
  Kernels kernels = variants(formula, formula, target).back().build();
  const Expr outer = product(std::span(extents).first(extents.size() - 1));
  const sym::Substitution values = {{rows, outer}, {width, extents.back()}};
  kernels.arguments.resize(kernels.kernels.size());
  for (sym::Substitution& arguments : kernels.arguments) {
    for (auto& [symbol, value] : arguments) {
      value = substitute(value, values);
    }
    arguments.insert(values.begin(), values.end());
  }
  return kernels;
}

class LibraryOffers {
 public:
  LibraryOffers(const Anchored& group, const device::LibraryTraits& library,
                const device::Target& target)
      : group_(group), library_(library), target_(target) {}

  Family::Variants run() && {
    if (group_.epilogue) {
      offer_bias();
      offer_kernels("", group_.epilogue->dense, group_.epilogue->strided, call(), 1);
    } else {
      add("", 1, call(), nullptr);
    }
    variants_.back().is_fallback = true;
    return std::move(variants_);
  }

 private:
  /// The buffer that the library writes: the first, or else a scratch buffer.
  int result() const { return group_.is_in_place ? 0 : static_cast<int>(group_.buffers.size()); }

  Kernels::Call call() const {
    Kernels::Call call{
        {.type = group_.type},
        {result(), std::get<int>(group_.operands[0]), std::get<int>(group_.operands[1])}};
    match(
        group_.anchor, [](const WindowSizes&) {},
        [&](const auto& sizes) { call.operation.sizes = sizes; });
    return call;
  }

  /// `build` is null, or gives the kernels of a formula over the epilogue's buffers.
  void add(const std::string& suffix, const Expr& condition, const Kernels::Call& call,
           const std::function<Kernels()>& build) {
    if (is_complete_) {
      return;
    }
    is_complete_ = condition == 1;

    std::vector<int> buffers = build ? group_.epilogue->buffers : std::vector<int>();
    std::ranges::replace(buffers, Anchored::passing, result());
    std::vector<Kernels::Scratch> scratch;
    if (!group_.is_in_place) {
      scratch.push_back({group_.type, result_count(group_.anchor)});
    }
    const auto with_call = [=] {
      const Kernels pass = build ? build() : Kernels();
      return Kernels{.kernels = pass.kernels,
                     .scratch = scratch,
                     .call = call,
                     .buffers = std::vector(pass.kernels.size(), buffers),
                     .arguments = pass.arguments};
    };

    const Expr is_aligned = both(equal(aligned_inputs(), 1), equal(aligned_outputs(), 1));
    variants_.push_back({library_.name + suffix,
                         library_.needs_alignment ? both(condition, is_aligned) : condition,
                         with_call, library_.name});
  }

  void offer_kernels(const std::string& suffix, const Formula& dense, const Formula& strided,
                     const Kernels::Call& call, const Expr& condition) {
    if (is_complete_) {
      return;
    }
    std::vector<Variant> passes = variants(dense, strided, target_);
    passes.back().build = [strided, target = target_, specific = passes.back().build] {
      std::optional<Kernels> shared = for_any_extents(strided, target);
      return shared ? std::move(*shared) : specific();
    };
    for (const Variant& pass : passes) {
      add(suffix + ", then " + pass.name, both(condition, pass.condition), call, pass.build);
    }
  }

  void offer_bias() {
    if (!adds_bias(library_, group_.anchor)) {
      return;
    }
    const Anchored::Part& epilogue = *group_.epilogue;
    const auto passing = static_cast<int>(std::ranges::find(epilogue.buffers, Anchored::passing) -
                                          epilogue.buffers.begin());
    const auto dense = split_bias(epilogue.dense, passing, result_width(group_.anchor));
    if (!dense) {
      return;
    }

    // A bias that the caller passes may have gaps, which the library does not take.
    const auto strided = split_bias(epilogue.strided, passing, result_width(group_.anchor));
    const Expr condition = strided ? 1 : equal(dense_flag(), 1);
    Kernels::Call adding = call();
    adding.buffers.push_back(epilogue.buffers[dense->bias]);
    if (dense->is_all && group_.is_in_place) {
      add(" with bias", condition, adding, nullptr);
    } else {
      offer_kernels(" with bias", dense->rest, strided.value_or(*dense).rest, adding, condition);
    }
  }

  const Anchored& group_;
  const device::LibraryTraits& library_;
  const device::Target& target_;
  Family::Variants variants_;
  /// Whether one of them serves every call that the library takes.
  bool is_complete_ = false;
};

std::optional<Acceptance> accept(const Anchor& anchor, DType type, const device::Target& target) {
  const device::LibraryTraits* library = library_for(anchor, type, target);
  if (library == nullptr) {
    return std::nullopt;
  }
  return Acceptance{.epilogue = Acceptance::Epilogue::separate,
                    .bias = adds_bias(*library, anchor)};
}

Family::Variants offer(const Anchored& group, const device::Target& target) {
  const device::LibraryTraits* library = library_for(group.anchor, group.type, target);
  const bool is_plain =
      group.operand_type(0) == group.type && std::holds_alternative<int>(group.operands[1]);
  return library != nullptr && is_plain ? LibraryOffers(group, *library, target).run()
                                        : Family::Variants();
}

}  // namespace

Family library_family() {
  return {.acceptance = accept, .anchored_variants = offer};
}

std::vector<DType> merged_matmul_types(const device::Target& target) {
  // Merging saves launches, and a library would not have run the epilogues of the parts anyway.
  std::vector<DType> types;
  for (const device::LibraryTraits& library : target.libraries) {
    std::ranges::copy(library.matmul_types, std::back_inserter(types));
  }
  return types;
}

}  // namespace braze::schedule
