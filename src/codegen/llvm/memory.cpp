#include "codegen/llvm/memory.h"

#include <algorithm>

#include "codegen/llvm/cast.h"
#include "codegen/llvm/operations.h"

namespace braze::codegen::llvm {
namespace {

/// What a processor can do about an access to some of a vector's lanes.
enum class Masking : std::uint8_t {
  none,  ///< LLVM would write a branch for each lane, so we copy through the stack in a loop.
  slow,  ///< A whole vector is worth a branch: AVX2's masked stores are microcoded on AMD.
  free,
};

bool is_x86(const Builder& builder) {
  return builder.target().triple.starts_with("x86");
}

Masking masking(const Builder& builder, DType element) {
  if (builder.has("avx512bw")) {
    return Masking::free;
  }
  return builder.has("avx2") && size_of(element) >= 4 ? Masking::slow : Masking::none;
}

/// The mask of the lanes below `count`.
Operand first_lanes(const Operand& count, int lanes) {
  Builder& builder = *count.builder;
  const Operand clamped = cast(at_least(at_most(count, lanes), 0), i32);
  return builder.ramp({i32, lanes}, 1) < builder.splat(clamped, lanes);
}

void copy_elements(const std::string& destination, const std::string& source, DType element,
                   const Operand& begin, const Operand& end) {
  Builder& builder = *end.builder;
  builder.loop(begin, end, builder.index(1), 1, [&](const Operand& index) {
    const Operand value = builder.load({element}, builder.offset(source, element, index));
    builder.store(value, builder.offset(destination, element, index));
  });
}

Operand zeros(Builder& builder, Type type) {
  return builder.constant(Scalar::from_integer(type.element, 0), type.lanes);
}

Operand load_part(Builder& builder, Type type, const Reference& source) {
  const auto& [pointer, condition, count, uncached, skip] = source;
  if (masking(builder, type.element) == Masking::none) {
    const std::string staging = builder.allocate(type.element, type.lanes);
    builder.store(zeros(builder, type), staging);
    const Operand first = skip ? at_least(*skip, 0) : builder.index(0);
    copy_elements(staging, pointer, type.element, first, at_most(*count, type.lanes));
    return builder.load(type, staging);
  }

  Operand mask = first_lanes(*count, type.lanes);
  if (skip) {
    mask = mask & apply(ScalarOp::bit_not, {first_lanes(*skip, type.lanes)}, boolean);
  }
  const std::string function =
      braze::format("{} @llvm.masked.load.{}.p0", type_name(type), type_suffix(type));
  builder.declare(braze::format("declare {}(ptr, i32, {}, {})", function, type_name(mask.type),
                                type_name(type)));
  return builder.define(type, "call {}(ptr {}, i32 {}, {}, {})", function, pointer,
                        size_of(type.element), mask, zeros(builder, type));
}

void store_part(const Operand& value, const std::string& pointer, const Operand& count) {
  Builder& builder = *value.builder;
  const Type type = value.type;
  if (masking(builder, type.element) == Masking::none) {
    const std::string staging = builder.allocate(type.element, type.lanes);
    builder.store(value, staging);
    copy_elements(pointer, staging, type.element, builder.index(0), count);
    return;
  }

  // If LLVM 22 sees that one lane of a truncated vector is stored, it stores that lane's full
  // width. So it may not see the count.
  const Operand hidden =
      is_integer(type.element) || is_narrow_float(type.element)
          ? builder.define({i64}, "call i64 asm \"\", \"=r,0\"({}) readnone nounwind", count)
          : count;
  const Operand mask = first_lanes(hidden, type.lanes);
  const std::string function = braze::format("void @llvm.masked.store.{}.p0", type_suffix(type));
  builder.declare(braze::format("declare {}({}, ptr, i32, {})", function, type_name(type),
                                type_name(mask.type)));
  builder.write("call {}({}, ptr {}, i32 {}, {})", function, value, pointer, size_of(type.element),
                mask);
}

/// The same access with at most one of a condition and a count, and no count on a scalar.
Reference simplified(Reference reference, int lanes) {
  auto& [pointer, condition, count, uncached, skip] = reference;
  if (count && condition) {
    count = select(*condition, *count, 0);
    condition.reset();
  }
  if (count && lanes == 1) {
    condition = *count > 0;
    count.reset();
  }
  return reference;
}

Operand load_lanes(Builder& builder, Type type, const Reference& source) {
  const auto whole = [&] { return builder.load(type, source.pointer); };
  const auto part = [&] { return load_part(builder, type, source); };

  if (!source.count) {
    return whole();
  }
  if (masking(builder, type.element) == Masking::free) {
    return part();
  }
  const Operand reaches_end = *source.count >= type.lanes;
  return builder.choose(source.skip ? reaches_end & (*source.skip < 1) : reaches_end, whole, part);
}

Operand load_stored(Builder& builder, Type type, const Reference& source) {
  // On Zen 5, a load whose mask is empty can take a hundred cycles. These are likely to have one.
  std::optional<Operand> condition = source.condition;
  if (source.skip) {
    const Operand first = at_least(*source.skip, 0);
    const Operand has_lanes = first < at_most(*source.count, type.lanes);
    condition = condition ? *condition & has_lanes : has_lanes;
  }
  const auto some = [&] { return load_lanes(builder, type, source); };
  return condition ? builder.choose(*condition, some, [&] { return zeros(builder, type); })
                   : some();
}

/// x86 has streaming stores, which bypass the cache, without first reading the line, but only at an
/// aligned address.
void store_uncached(const Operand& value, const std::string& pointer) {
  Builder& builder = *value.builder;
  const int bytes = std::min(value.type.lanes * static_cast<int>(size_of(value.type.element)),
                             builder.target().vector_bytes);
  if (bytes < 16 || !is_x86(builder)) {
    builder.store(value, pointer);
    return;
  }

  const Operand address = builder.define({i64}, "ptrtoint ptr {} to i64", pointer);
  builder.branch(
      equal(address & (bytes - 1), 0),
      [&] {
        builder.write("store {}, ptr {}, align {}, !nontemporal !{{i32 1}}", value, pointer, bytes);
      },
      [&] { builder.store(value, pointer); });
}

void store_stored(const Operand& value, const Reference& destination) {
  Builder& builder = *value.builder;
  const auto whole = [&] { builder.store(value, destination.pointer); };
  const auto part = [&] { store_part(value, destination.pointer, *destination.count); };

  if (destination.condition) {
    builder.branch(*destination.condition, whole, [] {});
  } else if (!destination.count && destination.uncached) {
    store_uncached(value, destination.pointer);
  } else if (!destination.count) {
    whole();
  } else if (masking(builder, value.type.element) == Masking::free) {
    part();
  } else {
    builder.branch(*destination.count >= value.type.lanes, whole, part);
  }
}

}  // namespace

Operand load(Builder& builder, Type type, const Reference& source) {
  const Type stored{stored_type(type.element), type.lanes};
  return cast(load_stored(builder, stored, type.lanes == 1 ? simplified(source, 1) : source),
              type.element);
}

void store(const Operand& value, const Reference& destination) {
  store_stored(cast(value, stored_type(value.type.element)),
               simplified(destination, value.type.lanes));
}

void finish_uncached_stores(Builder& builder) {
  if (is_x86(builder)) {
    builder.declare("declare void @llvm.x86.sse.sfence()");
    builder.write("call void @llvm.x86.sse.sfence()");
  }
}

void prefetch(Builder& builder, const std::string& pointer) {
  // For reading, into the second-level cache, as data.
  builder.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)");
  builder.write("call void @llvm.prefetch.p0(ptr {}, i32 0, i32 2, i32 1)", pointer);
}

}  // namespace braze::codegen::llvm
