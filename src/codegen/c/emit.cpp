#include "codegen/c/emit.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"
#include "codegen/c/matrix.h"
#include "codegen/c/memory.h"
#include "codegen/c/operations.h"
#include "loops/intrinsics.h"
#include "loops/matrix_instruction.h"
#include "loops/shared_layout.h"
#include "loops/walk.h"

namespace braze::codegen::c {
namespace {

using namespace loops;

class Emitter {
 public:
  Emitter(const Kernel& kernel, const device::Target& target, const Dialect& dialect)
      : kernel_(kernel),
        target_(target),
        dialect_(dialect),
        library_(dialect, target),
        indices_(kernel.index_type),
        memory_(kernel, dialect, library_, indices_, writer_) {}

  std::string emit() {
    const std::string threads = std::to_string(kernel_.threads);
    const std::string bounds =
        kernel_.resident_blocks == 0 ? threads : format("{}, {}", threads, kernel_.resident_blocks);
    open_function(fill(dialect_.entry_point, u32, {threads, bounds}) + " " + kernel_.name);
    emit_prologue();
    emit_body();
    writer_.close();
    return format("{}{}{}\n{}", dialect_.preamble, dialect_.no_contraction,
                  library_.prelude(writer_.text()), writer_.text());
  }

 private:
  std::vector<BufferId> buffers_in(Space space) const {
    std::vector<BufferId> ids;
    for (BufferId id = 0; id < kernel_.buffers.size(); ++id) {
      if (kernel_.buffers[id].space == space) {
        ids.push_back(id);
      }
    }
    return ids;
  }

  std::string pointer_to_elements(BufferId id) const {
    return memory_.pointer_type(id, storage_type(kernel_.buffers[id].element));
  }

  struct Parameter {
    std::string type;
    std::string name;
  };

  std::vector<Parameter> parameters() {
    std::vector<Parameter> list;
    for (const BufferId id : buffers_in(Space::global)) {
      if (target_.buffers_have_addresses) {
        list.push_back({format("{} {}", pointer_to_elements(id), dialect_.restrict_qualifier),
                        memory_.name(id)});
      } else {
        list.push_back({memory_.pointer_type(id, "u8"), format("base{}", id)});
        list.push_back({"u64", format("offset{}", id)});
      }
    }
    if (!kernel_.maps.empty() && !target_.has_tensor_maps) {
      fail(ErrorKind::unsupported, "kernel {}: {} has no tensor maps", kernel_.name, target_.name);
    }
    for (std::size_t i = 0; i < kernel_.maps.size(); ++i) {
      list.push_back({"const __grid_constant__ TensorMap", format("map{}", i)});
    }
    for (std::size_t i = 0; i < kernel_.sizes.size(); ++i) {
      const SizeArgument& size = kernel_.sizes[i];
      indices_.define(size.symbol, format("p{}", i));
      list.push_back({size.type == i32 ? "u32" : "u64", format("p{}", i)});
    }
    return list;
  }

  void open_function(const std::string& head) {
    const std::vector<Parameter> list = parameters();
    if (dialect_.parameters.empty()) {
      const auto declare = [](const Parameter& one) {
        return "\n    " + one.type + " " + one.name;
      };
      writer_.open(format("{}({})", head, join(list, ",", declare)));
      return;
    }
    writer_.open(format("{}({})", head, dialect_.parameters));
    for (std::size_t i = 0; i < list.size(); ++i) {
      writer_.line(fill(dialect_.unpack, u32, {list[i].type, list[i].name, std::to_string(i)}));
    }
  }

  /// Every block's mailbox must be open before any block posts to it.
  void open_mailboxes() {
    bool may_repeat = false;
    for_each_statement(kernel_.body, [&](const Statement& statement) {
      if (const Peer* peer = as<Peer>(statement); peer != nullptr && kernel_.cluster > 1) {
        const std::string& name = mailboxes_[peer] = writer_.temporary();
        writer_.line(
            format("__shared__ Mailbox<{1}, {2}, {3}, {4}, {5}> {0}; u32 {0}_turn = {0}.open();",
                   name, peer->value.type.element, peer->value.type.lanes, kernel_.cluster,
                   kernel_.threads, peer->threads != 0 ? peer->threads : kernel_.threads));
        may_repeat |= peer->threads != 0;
      }
    });
    if (!mailboxes_.empty()) {
      writer_.line("announce_mailboxes();");
    }
    if (may_repeat) {
      await_mailboxes();
    }
  }

  void await_mailboxes() {
    if (!std::exchange(are_mailboxes_open_, true)) {
      writer_.line("await_mailboxes();");
    }
  }

  void emit_prologue() {
    open_mailboxes();
    if (!target_.buffers_have_addresses) {
      for (const BufferId id : buffers_in(Space::global)) {
        writer_.line(format("{0} {1} {2} = ({0})(base{3} + offset{3});", pointer_to_elements(id),
                            dialect_.restrict_qualifier, memory_.name(id), id));
      }
    }
    if (!buffers_in(Space::shared).empty()) {
      const std::int64_t bytes = std::max<std::int64_t>(kernel_.shared_bytes, 1);
      writer_.line(fill(dialect_.shared_memory, u8,
                        {std::to_string(bytes), std::to_string(shared_memory_alignment(kernel_))}));
    }

    for (const auto& [symbol, value] :
         {std::pair(thread_index(), dialect_.thread), std::pair(block_index(), dialect_.block),
          std::pair(block_count(), dialect_.blocks)}) {
      indices_.define(symbol, format("({}){}", indices_.type_name(), value));
    }
    if (!kernel_.maps.empty()) {
      define_index(warp_index(), format("as_uniform({} / {})", dialect_.thread, target_.warp_size));
      writer_.line("const u32 shared_start = as_uniform(shared_address(shared_memory));");
    }
  }

  bool depends_on_prior_kernels(const Statement& statement) const {
    bool depends = false;
    const auto check = [&](BufferId id) {
      depends |= kernel_.buffers[id].space == Space::global && !kernel_.buffers[id].is_constant;
    };
    for_each<Role::read>(statement, check);
    for_each<Role::write>(statement, check);
    for_each<Role::block>(statement, [&](const Block& block) {
      depends |= std::ranges::any_of(
          block, [&](const Statement& inner) { return depends_on_prior_kernels(inner); });
    });
    return depends;
  }

  /// While the kernel before is still running, constants are loaded, and specialised warps set
  /// themselves up.
  void emit_body() {
    const std::span<const Statement> body = kernel_.body;
    const auto is_barrier = [](const Statement& one) { return as<Barrier>(one) != nullptr; };
    const auto must_wait = [&](const Statement& one) { return depends_on_prior_kernels(one); };
    const bool has_constants = std::ranges::any_of(kernel_.buffers, &Buffer::is_constant);
    const auto rest = !kernel_.maps.empty() ? std::ranges::find_if(body, is_barrier)
                      : has_constants       ? std::ranges::find_if(body, must_wait)
                                            : body.begin();
    emit_block({body.begin(), rest});
    if (library_.has("wait_for_prior_kernels")) {
      writer_.line("if (!wait_for_prior_kernels()) return;");
    }
    emit_block({rest, body.end()});
  }

  void emit_block(std::span<const Statement> block) {
    for (const Statement& statement : block) {
      match(
          statement.node, [&](const Let& let) { values_[let.value.id] = parts_of(let); },
          [&](const LetIndex& let) {
            define_index(let.symbol, indices_.text(let.index));
            indices_.note_extreme(let.symbol, let.index);
          },
          [&](const LetChecked& let) {
            const std::string& value = parts(let.value)[0];
            define_index(let.symbol,
                         format("(u64){0} < (u64){1} ? ({2}){0} : ({2})-1", value,
                                indices_.exact(max(let.limit, 0)), indices_.type_name()));
          },
          [&](const LetQuotient& let) {
            // The multiplier has 64 bits, whatever the indices have.
            const std::string multiplier = let.multiplier.constant()
                                               ? indices_.exact(let.multiplier)
                                               : indices_.text(let.multiplier);
            define_index(let.symbol,
                         format("{}quotient({}, {})", kernel_.index_type == i32 ? "" : "wide_",
                                indices_.text(let.dividend), multiplier));
          },
          [&](const Store& store) {
            if (store.adds_atomically) {
              if (dialect_.atomic_add.empty()) {
                fail(ErrorKind::unsupported, "this target cannot add atomically");
              }
              memory_.add_atomically(dialect_.atomic_add, store.access, parts(store.value)[0]);
            } else {
              memory_.store(store.access, store.value.type, parts(store.value));
            }
          },
          [&](const Prefetch& hint) {
            if (library_.has("prefetch_to_cache")) {
              writer_.line(format("prefetch_to_cache({});",
                                  indices_.address(memory_.name(hint.buffer), hint.index)));
            }
          },
          [&](const Loop& loop) { emit_loop(loop); },
          [&](const Branch& branch) { emit_branch(branch); },
          [&](const Barrier& barrier) { emit_barrier(barrier); },
          [&](const Intrinsic& call) { emit_intrinsic(call); },
          [&](const Allocate& allocate) { memory_.allocate(allocate.buffer); },
          [&](const MatrixMultiply& multiply) {
            (multiply.is_async ? write_warpgroup_multiply : write_multiply)(
                multiply, *instruction_for(multiply, kernel_, target_), kernel_, memory_, writer_);
          },
          [&](const AsyncCopy& copy) {
            require_async_copies();
            memory_.start_copy(copy);
          },
          [&](const AwaitCopies& await) {
            require_async_copies();
            writer_.line(format("await_copies<{}>();", await.pending));
          },
          // lower_tiles leaves none of these.
          [](const TileCopy&) { unreachable(); }, [](const TileLoad&) { unreachable(); },
          [](const Pipeline&) { unreachable(); });
    }
  }

  void emit_barrier(const Barrier& barrier) {
    const bool is_within_warp = barrier.threads != 0 && target_.warp_size % barrier.threads == 0;
    writer_.line(std::string(is_within_warp && !dialect_.warp_barrier.empty()
                                 ? dialect_.warp_barrier
                                 : dialect_.barrier));
  }

  void emit_intrinsic(const Intrinsic& call) {
    const IntrinsicInfo& known = info(call.op);
    std::vector<std::string> operands;
    if (known.takes_map) {
      operands.push_back(format("&map{}", call.immediate));
    }
    for (const auto& [id, index] : call.places) {
      operands.push_back(kernel_.buffers[id].space == Space::local
                             ? memory_.name(id)
                             : memory_.shared_address(id, index));
    }
    for (const Expr& argument : call.arguments) {
      operands.push_back(indices_.text(argument));
    }
    writer_.line(format("{}{}({});", known.name,
                        known.takes_map ? "" : format("<{}>", call.immediate), join(operands)));
  }

  void require_async_copies() const {
    if (!target_.has_async_copies) {
      fail(ErrorKind::unsupported, "kernel {}: {} cannot copy asynchronously", kernel_.name,
           target_.name);
    }
  }

  void define_index(const Expr& symbol, const std::string& value) {
    writer_.line(format("const {} {} = {};", indices_.type_name(), indices_.define(symbol), value));
  }

  void emit_loop(const Loop& loop) {
    if (loop.unroll != 0) {
      writer_.line(format("#pragma unroll {}", loop.unroll));
    }
    // The variable passes its declared range as the loop ends, so nothing here may be simplified.
    const std::string variable = indices_.define(loop.variable);
    writer_.open(format("for ({0} {1} = {2}; {1} < {3}; {1} += {4})", indices_.type_name(),
                        variable, indices_.text(loop.begin), indices_.exact(max(loop.end, 0)),
                        indices_.text(loop.step)));
    emit_block(loop.body);
    writer_.close();
  }

  void emit_branch(const Branch& branch) {
    writer_.open(format("if ({})", indices_.condition(branch.condition)));
    emit_block(branch.then);
    if (!branch.otherwise.empty()) {
      writer_.otherwise();
      emit_block(branch.otherwise);
    }
    writer_.close();
  }

  const Parts& parts(const Value& value) const { return values_.at(value.id); }

  std::string lane(const Value& value, int lane) const {
    return lane_of(value.type, parts(value), lane);
  }

  /// What only renames or repeats other values needs no variables of its own.
  Parts parts_of(const Let& let) {
    const Type& type = let.value.type;
    const auto computed = [&](const Parts& expressions) {
      return writer_.define(format("v{}", value_count_++), type, expressions);
    };

    return match(
        let.definition,
        [&](const Literal& constant) {
          return from_lanes(type, Parts(type.lanes, literal(constant.value)));
        },
        [&](const Pack& pack) {
          Parts lanes;
          for (int l = 0; l < type.lanes; ++l) {
            lanes.push_back(parts(pack.lanes[l % pack.lanes.size()])[0]);
          }
          return is_packed(type) ? computed(from_lanes(type, lanes)) : lanes;
        },
        [&](const Lane& one) { return Parts{lane(one.vector, one.lane)}; },
        [&](const Permute& permute) {
          Parts lanes;
          const int each = permute.first.type.lanes;
          for (const int l : permute.lanes) {
            lanes.push_back(lane(l < each ? permute.first : permute.second, l % each));
          }
          return is_packed(type) ? computed(from_lanes(type, lanes)) : lanes;
        },
        [&](const FromIndex& from) { return computed(from_index(from, type)); },
        [&](const Apply& operation) { return computed(apply(operation, let.value)); },
        [&](const Load& load) { return computed(memory_.load(load.access, type)); },
        [&](const Fold& reduction) { return fold(reduction); },
        [&](const Decode& decode) { return computed(decoded(decode)); },
        [](const Dot&) -> Parts { unreachable(); },
        [&](const Peer& peer) { return kernel_.cluster > 1 ? ask(peer) : parts(peer.value); },
        [&](const Vote& poll) { return computed({vote(poll)}); },
        [&](const Shuffle& exchange) { return computed({shuffle(exchange)}); });
  }

  Parts from_index(const FromIndex& from, const Type& type) const {
    const std::string first = indices_.as_value(from.index);
    const bool may_be_negation = is_integer(type.element) && from.index.bounds().lower < 0;
    const char* const conversion = type.element == boolean ? "$0 != 0"
                                   : may_be_negation       ? "$N($0)"
                                                           : "($T)$0";
    Parts lanes;
    for (std::uint64_t l = 0; l < type.lanes; ++l) {
      const auto offset = static_cast<std::int64_t>(l * static_cast<std::uint64_t>(from.step));
      const std::string number =
          offset == 0 ? first
                      : format("((u64){} + {})", first, literal(Scalar::from_integer(u64, offset)));
      lanes.push_back(fill(conversion, type.element, {number}));
    }
    return lanes;
  }

  /// The dialect's own helper for the operation comes before C's way to write it.
  std::string pattern_for(ScalarOp op, DType type, bool is_approximate = false) const {
    const std::string coarse = format("coarse_{}", op);
    const std::string quick =
        kernel_.has_coarse_functions && library_.has(coarse) ? coarse : format("quick_{}", op);
    const std::string helper =
        is_approximate && type == f32 && library_.has(quick) ? quick : format("{}_{}", op, type);
    if (!library_.has(helper)) {
      return std::string(pattern_of(op, type));
    }
    return helper + std::array{"($0)", "($0, $1)", "($0, $1, $2)"}[info(op).arity - 1];
  }

  Parts apply(const Apply& apply, const Value& result) const {
    const Type& type = apply.operands.back().type;
    if (converts(apply.op)) {
      return (apply.op == ScalarOp::cast ? cast : bitcast)(type, parts(apply.operands[0]),
                                                           result.type.element);
    }

    const std::string pattern = pattern_for(apply.op, type.element, apply.is_approximate);
    Parts lanes;
    for (int l = 0; l < type.lanes; ++l) {
      const auto operand = [&](std::size_t i) {
        return i < apply.operands.size() ? lane(apply.operands[i], l) : "";
      };
      lanes.push_back(fill(pattern, type.element, {operand(0), operand(1), operand(2)}));
    }
    return from_lanes(result.type, std::move(lanes));
  }

  Parts fold(const Fold& fold) {
    const DType element = fold.vector.type.element;
    Parts lanes = parts(fold.vector);
    for (int half = fold.vector.type.lanes / 2; half > 0; half /= 2) {
      Parts combined;
      for (int l = 0; l < half; ++l) {
        combined.push_back(
            fill(pattern_for(fold.op, element), element, {lanes[l], lanes[l + half]}));
      }
      lanes = writer_.define(format("v{}", value_count_++), {element, half}, combined);
    }
    return lanes;
  }

  Parts decoded(const Decode& decode) const {
    const Parts& bytes = parts(decode.codes);
    Parts pairs;
    for (std::size_t i = 0; i < bytes.size(); i += Decode::word_bytes) {
      pairs.push_back(format("decode_pair_{}(join_bytes({}, {}, {}, {}), {}, {}, {})",
                             decode.scale.type.element, bytes[i], bytes[i + 1], bytes[i + 2],
                             bytes[i + 3], indices_.text(decode.byte), parts(decode.zero)[0],
                             parts(decode.scale)[0]));
    }
    return pairs;
  }

  Parts ask(const Peer& peer) {
    await_mailboxes();
    const std::string message = writer_.temporary();
    writer_.line(format("const auto {0} = {1}.exchange({{{{{2}}}}}, {3}, {1}_turn++);", message,
                        mailboxes_.at(&peer), join(parts(peer.value)), indices_.text(peer.block)));
    Parts lanes;
    for (int l = 0; l < peer.value.type.lanes; ++l) {
      lanes.push_back(format("{}.lanes[{}]", message, l));
    }
    return lanes;
  }

  std::string vote(const Vote& vote) const {
    if (dialect_.vote.empty()) {
      fail(ErrorKind::unsupported, "kernel {}: {} has no votes", kernel_.name, target_.name);
    }
    return fill(dialect_.vote, boolean, {parts(vote.value)[0]});
  }

  std::string shuffle(const Shuffle& shuffle) const {
    if (dialect_.shuffle.empty() || shuffle.mask >= target_.warp_size) {
      fail(ErrorKind::unsupported, "kernel {}: {} cannot shuffle with the mask {}", kernel_.name,
           target_.name, shuffle.mask);
    }
    const DType type = shuffle.value.type.element;
    const std::string value = (size_of(type) < 4 ? "(u32)" : "") + parts(shuffle.value)[0];
    return format("({}){}", type,
                  fill(dialect_.shuffle, type, {value, std::to_string(shuffle.mask)}));
  }

  const Kernel& kernel_;
  const device::Target& target_;
  const Dialect& dialect_;
  const Library library_;
  Indices indices_;
  Writer writer_;
  Memory memory_;

  std::unordered_map<int, Parts> values_;
  int value_count_ = 0;
  std::unordered_map<const Peer*, std::string> mailboxes_;
  bool are_mailboxes_open_ = false;
};

}  // namespace

std::string emit(const Kernel& kernel, const device::Target& target, const Dialect& dialect) {
  return Emitter(kernel, target, dialect).emit();
}

}  // namespace braze::codegen::c
