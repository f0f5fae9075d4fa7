#include "codegen/llvm/emit.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/overloaded.h"
#include "codegen/llvm/builder.h"
#include "codegen/llvm/cast.h"
#include "codegen/llvm/dot.h"
#include "codegen/llvm/indices.h"
#include "codegen/llvm/memory.h"
#include "codegen/llvm/operations.h"
#include "codegen/llvm/outlining.h"
#include "loops/walk.h"

namespace braze::codegen {
namespace llvm {
namespace {

/// Shared and local buffers lie on the stack of the caller's thread, which is 8 MiB by default on
/// Linux but only 1 or 2 MiB in the threads of some run times.
constexpr std::int64_t max_stack_bytes = std::int64_t{512} * 1024;

Operand fold(ScalarOp op, Operand vector) {
  for (int half = vector.type.lanes / 2; half > 0; half /= 2) {
    vector = apply(op, {slice(vector, 0, half), slice(vector, half, half)}, vector.type.element);
  }
  return vector;
}

Operand pack(const std::vector<Operand>& scalars, Type type) {
  Builder& builder = *scalars.front().builder;
  if (scalars.size() == 1) {
    return builder.splat(scalars.front(), type.lanes);
  }

  Operand vector{&builder, type, "poison"};
  for (std::size_t lane = 0; lane < scalars.size(); ++lane) {
    vector = builder.define(type, "insertelement {}, {}, i32 {}", vector, scalars[lane], lane);
  }
  return vector;
}

/// first, first + step and so on.
Operand sequence(const Operand& first, std::int64_t step, Type type) {
  Builder& builder = *first.builder;
  if (step == 0) {
    return builder.splat(cast(first, type.element), type.lanes);
  }

  const DType integer = is_integer(type.element) ? type.element : i64;
  const Operand start = builder.splat(cast(first, integer), type.lanes);
  return cast(start + builder.ramp(start.type, step), type.element);
}

Operand quotient(const Operand& dividend, const Operand& multiplier) {
  Builder& builder = *dividend.builder;
  const auto wide = [&](const Operand& value) {
    return builder.define({i64}, "zext {} to i128", value).text;
  };

  const std::string left = wide(dividend);
  const Operand product = builder.define({i64}, "mul i128 {}, {}", left, wide(multiplier));
  const Operand shifted = builder.define({i64}, "lshr i128 {}, 62", product.text);
  return builder.define({i64}, "trunc i128 {} to i64", shifted.text);
}

bool is_condition(const sym::Expr& index) {
  return index.bounds() == sym::Interval{0, 1};
}

/// Whether it has a loop that LLVM will not unroll away.
bool has_lasting_loop(const loops::Block& block) {
  bool is_found = false;
  for_each_statement(block, [&](const loops::Statement& statement) {
    const auto* loop = loops::as<loops::Loop>(statement);
    is_found |= loop != nullptr && (loop->unroll == 1 || !(loop->end - loop->begin).constant());
  });
  return is_found;
}

/// The kernel proper is a function of its own, since only a parameter can be noalias. The function
/// that the driver calls reads the buffers' addresses and passes them on.
///
/// That function touches the stack at once. Otherwise LLVM may set up a large frame further down,
/// where its probing loop overwrites a register that is in use.
class Emitter {
 public:
  Emitter(const loops::Kernel& kernel, const device::Target& target)
      : kernel_(kernel), builder_(target), indices_(builder_) {}

  std::string module() {
    bind_buffers();
    bind_indices();
    emit(kernel_.body);
    if (std::ranges::any_of(kernel_.buffers, &loops::Buffer::uncached)) {
      finish_uncached_stores(builder_);
    }

    const device::Target& target = builder_.target();
    const auto typed = [](const std::string& pointer) { return "ptr " + pointer + ", "; };
    const auto unaliased = [](const std::string& pointer) {
      return "ptr noalias " + pointer + ", ";
    };
    return braze::format(
        R"(target triple = "{0}"

define void @{1}({2}) #0 {{
  %first = alloca i8
  store volatile i8 0, ptr %first
{3}  call void @{1}.body({4}{2})
  ret void
}}

define internal void @{1}.body({5}{2}) alwaysinline #0 {{
{6}}}

attributes #0 = {{ nounwind "probe-stack"="inline-asm" "target-cpu"="{7}" "target-features"="{8}" }}
{9})",
        target.triple, kernel_.name, "ptr %arguments, i64 %block, i64 %blocks", address_loads(),
        join(globals_, "", typed), join(globals_, "", unaliased), builder_.body(), target.processor,
        target.features, builder_.trailer());
  }

 private:
  void bind_buffers() {
    std::int64_t room = max_stack_bytes;
    for (const loops::Buffer& buffer : kernel_.buffers) {
      if (buffer.space == loops::Space::global) {
        globals_.push_back(braze::format("%{}.{}", buffer.name, globals_.size()));
        pointers_.push_back(globals_.back());
        continue;
      }

      const std::optional<std::int64_t> extent = buffer.extent.constant();
      const auto element_bytes = static_cast<std::int64_t>(size_of(buffer.element));
      if (!extent) {
        fail_internal("the extent of {}, {}, has not been bounded", buffer.name, buffer.extent);
      }
      if (*extent > room / element_bytes) {
        fail(ErrorKind::unsupported,
             "with {} elements in {}, kernel {} needs more than the {} bytes of stack it may have",
             *extent, buffer.name, kernel_.name, max_stack_bytes);
      }
      room -= *extent * element_bytes;
      pointers_.emplace_back();
    }
  }

  void bind_indices() {
    indices_.bind(loops::thread_index(), builder_.index(0));
    indices_.bind(loops::block_index(), {&builder_, {i64}, "%block"});
    indices_.bind(loops::block_count(), {&builder_, {i64}, "%blocks"});

    auto slot = static_cast<std::int64_t>(globals_.size());
    for (const loops::SizeArgument& size : kernel_.sizes) {
      const std::string pointer = builder_.offset("%arguments", i64, builder_.index(slot++));
      indices_.bind(size.symbol, cast(builder_.load({size.type}, pointer), i64));
    }
  }

  std::string address_loads() const {
    std::string code;
    for (std::size_t slot = 0; slot < globals_.size(); ++slot) {
      code += braze::format(
          "  {0}.slot = getelementptr i64, ptr %arguments, i64 {1}\n"
          "  {0} = load ptr, ptr {0}.slot, align 8\n",
          globals_[slot], slot);
    }
    return code;
  }

  void emit(const loops::Block& block) {
    // LLVM reduces strength only in innermost loops, but would spend a fifth of its time tracing
    // their addresses through the indices of all the loops around them.
    const bool hides_indices = has_lasting_loop(block);
    for (const loops::Statement& statement : block) {
      const auto* let = loops::as<loops::LetIndex>(statement);
      if (hides_indices && let != nullptr && !is_condition(let->index)) {
        indices_.bind(let->symbol, opaque(indices_.number(let->index)));
      } else {
        std::visit([this](const auto& node) { this->emit(node); }, statement.node);
      }
    }
  }

  void emit(const loops::Let& let) {
    values_.insert_or_assign(let.value.id, define(let.definition, let.value.type));
  }

  void emit(const loops::LetIndex& let) {
    indices_.bind(let.symbol, indices_.number(let.index));
    if (is_rare(let.index)) {
      rare_.insert({let.symbol, not_equal(let.symbol, 0)});
    }
  }

  void emit(const loops::LetChecked& let) {
    const Operand index = cast(operand(let.value), i64);
    const Operand limit = indices_.number(max(let.limit, 0));
    indices_.bind(let.symbol, select(cast(index, u64) < cast(limit, u64), index, -1));
    rare_.insert(less(let.symbol, 0));
  }

  bool is_rare(const sym::Expr& condition) const {
    const auto is_known = [&](const sym::Expr& part) { return rare_.contains(part); };
    return is_known(condition) || (condition.kind() == sym::Kind::all &&
                                   std::ranges::any_of(condition.operands(), is_known));
  }

  void emit(const loops::LetQuotient& let) {
    const Operand dividend = indices_.number(let.dividend);
    indices_.bind(let.symbol, quotient(dividend, indices_.number(let.multiplier)));
  }

  void emit(const loops::Store& statement) {
    if (statement.adds_atomically) {
      fail(ErrorKind::unsupported, "this target cannot add atomically");
    }
    store(operand(statement.value), reference(statement.access, statement.value.type.lanes));
  }

  void emit(const loops::Prefetch& hint) {
    prefetch(builder_, reference({hint.buffer, hint.index}, 1).pointer);
  }

  void emit(const loops::Loop& loop) {
    const Operand begin = indices_.number(loop.begin);
    const Operand end = indices_.number(loop.end);
    builder_.loop(begin, end, indices_.number(loop.step), loop.unroll,
                  [&](const Operand& variable) {
                    indices_.bind(loop.variable, variable);
                    emit(loop.body);
                  });
  }

  void emit(const loops::Branch& branch) {
    builder_.branch(
        indices_.condition(branch.condition), [&] { emit_side(branch.then); },
        [&] { emit_side(branch.otherwise); }, is_rare(branch.condition));
  }

  void emit_side(const loops::Block& block) {
    if (wants_all_registers(block, kernel_, builder_.target())) {
      builder_.outline(parameters_for(captures_of(block)), [&] { emit(block); });
    } else {
      emit(block);
    }
  }

  std::vector<std::string> parameters_for(const Captures& captures) {
    std::vector<std::string> parameters;
    const auto pass = [&](const Operand& operand) {
      if (operand.text.starts_with('%') &&
          std::ranges::count(parameters, to_string(operand)) == 0) {
        parameters.push_back(to_string(operand));
      }
    };
    std::ranges::for_each(captures.symbols,
                          [&](const sym::Expr& symbol) { pass(indices_.number(symbol)); });
    std::ranges::for_each(captures.values, [&](int id) { pass(values_.at(id)); });
    for (const loops::BufferId buffer : captures.buffers) {
      parameters.push_back("ptr noalias " + pointers_[buffer]);
    }
    return parameters;
  }

  void emit(const loops::AsyncCopy& /*copy*/) const {
    fail(ErrorKind::unsupported, "kernel {}: a CPU cannot copy asynchronously", kernel_.name);
  }

  // With no copies there is nothing to await, and lower_tiles leaves none of the others.
  void emit(const loops::AwaitCopies& /*await*/) {}
  void emit(const loops::TileLoad& /*load*/) { unreachable(); }
  void emit(const loops::Intrinsic& /*call*/) {
    fail(ErrorKind::unsupported, "a CPU has no warps to specialise");
  }
  static void emit(const loops::MatrixMultiply& /*multiply*/) { unreachable(); }
  static void emit(const loops::TileCopy& /*copy*/) { unreachable(); }
  static void emit(const loops::Pipeline& /*pipeline*/) { unreachable(); }

  // A block has one thread.
  void emit(const loops::Barrier& /*barrier*/) {}

  void emit(const loops::Allocate& allocate) {
    const loops::Buffer& buffer = kernel_.buffers[allocate.buffer];
    pointers_[allocate.buffer] =
        builder_.allocate(stored_type(buffer.element), buffer.extent.value());
  }

  Operand define(const loops::Definition& definition, Type type) {
    return match(
        definition,
        [&](const loops::Literal& literal) { return builder_.constant(literal.value, type.lanes); },
        [&](const loops::FromIndex& from) {
          return sequence(indices_.number(from.index), from.step, type);
        },
        [&](const loops::Apply& node) {
          return apply(node.op, operands(node.operands), type.element);
        },
        [&](const loops::Load& node) {
          return load(builder_, type, reference(node.access, type.lanes));
        },
        [&](const loops::Pack& node) { return pack(operands(node.lanes), type); },
        [&](const loops::Lane& node) { return slice(operand(node.vector), node.lane, 1); },
        [&](const loops::Permute& node) {
          return permute(operand(node.first), operand(node.second), node.lanes);
        },
        [&](const loops::Fold& node) { return fold(node.op, operand(node.vector)); },
        [&](const loops::Dot& node) {
          return dot(operand(node.sums), operand(node.a), operand(node.b));
        },
        [&](const loops::Peer& node) { return operand(node.value); },
        [&](const loops::Decode& /*node*/) -> Operand {
          fail(ErrorKind::unsupported, "kernel {} has a decode, which only a GPU has",
               kernel_.name);
        },
        [&](const loops::Vote& /*node*/) -> Operand {
          fail(ErrorKind::unsupported, "kernel {} has a vote, but a CPU has no warps",
               kernel_.name);
        },
        [&](const loops::Shuffle& /*node*/) -> Operand {
          fail(ErrorKind::unsupported, "kernel {} has a shuffle, but a CPU has no warps",
               kernel_.name);
        });
  }

  Reference reference(const loops::Access& access, int lanes) {
    const DType element = stored_type(kernel_.buffers[access.buffer].element);
    Reference result{
        builder_.offset(pointers_[access.buffer], element, indices_.number(access.index))};

    result.uncached = kernel_.buffers[access.buffer].uncached;
    if (access.condition.bounds().lower < 1) {
      result.condition = indices_.condition(access.condition);
    }
    if (access.count && access.count->bounds().lower < lanes) {
      result.count = indices_.number(*access.count);
    }
    if (access.skip) {
      result.skip = indices_.number(*access.skip);
      result.count = result.count.value_or(builder_.index(lanes));
    }
    return result;
  }

  const Operand& operand(const loops::Value& value) const { return values_.at(value.id); }

  std::vector<Operand> operands(const std::vector<loops::Value>& values) const {
    std::vector<Operand> result;
    result.reserve(values.size());
    for (const loops::Value& value : values) {
      result.push_back(operand(value));
    }
    return result;
  }

  const loops::Kernel& kernel_;
  Builder builder_;
  Indices indices_;
  /// By BufferId.
  std::vector<std::string> pointers_;
  /// Those of the pointers that are arguments.
  std::vector<std::string> globals_;
  std::unordered_map<int, Operand> values_;
  /// Conditions that hold only if a checked index is out of range.
  std::unordered_set<sym::Expr> rare_;
};

}  // namespace
}  // namespace llvm

std::string emit_llvm(const loops::Kernel& kernel, const device::Target& target) {
  if (!target.is_cpu() || kernel.threads != 1) {
    fail_argument("kernel {} cannot become LLVM IR for {} with {} threads in a block", kernel.name,
                  target.name, kernel.threads);
  }
  return llvm::Emitter(kernel, target).module();
}

}  // namespace braze::codegen
