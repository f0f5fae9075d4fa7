#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "base/lexer.h"
#include "base/overloaded.h"
#include "loops/intrinsics.h"
#include "loops/sizes.h"
#include "loops/text.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

std::string bound_text(std::int64_t bound) {
  return bound == sym::no_lower_bound   ? "-inf"
         : bound == sym::no_upper_bound ? "inf"
                                        : std::to_string(bound);
}

/// A symbol with whatever is declared of it beyond what the parser takes for granted there.
std::string declaration(const Expr& symbol, sym::Interval range = sym::non_negative,
                        std::int64_t divisor = 1) {
  std::string text = to_string(symbol);
  if (symbol.bounds() != range) {
    text += format(" in [{}, {}]", bound_text(symbol.bounds().lower),
                   bound_text(symbol.bounds().upper));
  }
  if (symbol.divisor() != divisor) {
    text += format(" multiple_of {}", symbol.divisor());
  }
  return text;
}

std::string spread_text(const Spread& spread) {
  return format("({}, {}, {}, {})", spread.warps, spread.repeats, spread.threads, spread.run);
}

std::string layout_text(const Buffer& buffer) {
  if (const auto& tile = buffer.tile) {
    return format(" tile({}, {}){}{}{}", tile->rows, tile->columns,
                  tile->column_major ? " column_major" : "",
                  tile->padding == 0 ? "" : format(" padding {}", tile->padding),
                  tile->swizzle == 0 ? "" : format(" swizzle {}", tile->swizzle));
  }
  if (const auto& fragments = buffer.fragments) {
    return format(" rows{} columns{}", spread_text(fragments->rows),
                  spread_text(fragments->columns));
  }
  return "";
}

std::string list_text(const char* name, const auto& items) {
  return items.empty() ? "" : format(" {}({})", name, join(items));
}

std::string map_text(const TensorMap<Expr>& map) {
  return format(" offset {}{}{}{} swizzle {}{}", map.offset, list_text("extents", map.extents),
                list_text("strides", map.strides), list_text("box", map.box), map.swizzle,
                list_text("steps", map.steps)) +
         (map.window ? list_text("lower", map.window->lower) + list_text("upper", map.window->upper)
                     : "");
}

std::string view_text(const View& view) {
  std::string text = format(" offset {}{}{}", view.offset, list_text("extents", view.extents),
                            list_text("strides", view.strides));
  for (const auto& [count, before, step] : view.windows) {
    text += format(" windows {} before {} step {}", count, before, step);
  }
  return text;
}

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {
    std::unordered_set<std::string> taken;
    for (const Buffer& buffer : kernel.buffers) {
      std::string name = buffer.name;
      while (!taken.insert(name).second) {
        name += format("_{}", buffer_names_.size());
      }
      buffer_names_.push_back(name);
    }

    for_each_statement(kernel.body, [&](const Statement& statement) {
      if (const Let* let = as<Let>(statement)) {
        numbers_.emplace(let->value.id, numbers_.size());
      }
    });
  }

  std::string print() {
    text_ = format("kernel_ir {}\nkernel {}\n", text_version, kernel_.name);
    print_sizes();
    for (BufferId id = 0; id < kernel_.buffers.size(); ++id) {
      if (kernel_.buffers[id].space == Space::global) {
        line(1, format("global {}: {}{}", buffer_names_[id], kernel_.buffers[id].element,
                       kernel_.buffers[id].uncached      ? " uncached"
                       : kernel_.buffers[id].is_constant ? " constant"
                                                         : ""));
      }
    }
    for (const auto& [buffer, layout] : kernel_.maps) {
      line(1, "map " + name(buffer) + map_text(layout));
    }
    print_settings();

    line(0, "{");
    print_block(kernel_.body, 1);
    line(0, "}");
    return text_;
  }

  std::string head(const Statement& statement) const {
    return match(
        statement.node,
        [&](const Let& let) {
          return format("let {}: {} = {}", name(let.value), let.value.type, text(let.definition));
        },
        [&](const LetIndex& let) {
          const std::int64_t divisor = std::max<std::int64_t>(let.index.divisor(), 1);
          return format("index {} = {}", declaration(let.symbol, let.index.bounds(), divisor),
                        let.index);
        },
        [&](const LetChecked& let) {
          return format("checked {} = {} below {}",
                        declaration(let.symbol, {-1, sym::no_upper_bound}), name(let.value),
                        let.limit);
        },
        [&](const LetQuotient& let) {
          return format("quotient {} = {} by {}", declaration(let.symbol), let.dividend,
                        let.multiplier);
        },
        [&](const Store& store) {
          return format("store {} = {}{}", text(store.access), name(store.value),
                        store.adds_atomically ? " atomic_add" : "");
        },
        [&](const Prefetch& hint) { return "prefetch " + text(Access{hint.buffer, hint.index}); },
        [&](const Loop& loop) {
          return format("for {} = {} to {}{}{}", declaration(loop.variable), loop.begin, loop.end,
                        loop.step == 1 ? "" : format(" step {}", loop.step),
                        loop.unroll == 0 ? "" : format(" unroll {}", loop.unroll));
        },
        [&](const Branch& branch) { return format("if {}", branch.condition); },
        [](const Barrier& barrier) {
          return barrier.threads == 0 ? "barrier" : format("barrier among {}", barrier.threads);
        },
        [&](const Allocate& allocate) { return allocation(allocate.buffer); },
        [&](const MatrixMultiply& multiply) {
          return format("mma {}, {}, {}{}{}{}", name(multiply.sums), text(multiply.a),
                        text(multiply.b), multiply.is_async ? " async" : "",
                        multiply.overwrites ? " overwriting" : "",
                        multiply.allows_tf32 ? " tf32" : "");
        },
        [&](const TileCopy& copy) {
          return format("copy {}[{}, {}]{}", name(copy.tile), declaration(copy.row),
                        declaration(copy.column), copy.down ? " down" : "");
        },
        [&](const TileLoad& load) {
          return format(
              "load_tile {} = {}{}{}{}{}", name(load.tile), name(load.view.buffer),
              view_text(load.view), list_text("start", load.start),
              load.pieces == 1 ? "" : format(" pieces {} apart {}", load.pieces, load.apart),
              load.is_needed == 1 ? "" : format(" if {}", load.is_needed));
        },
        [&](const Intrinsic& call) {
          const auto place = [&](const Intrinsic::Place& one) {
            return " on " + text(Access{one.buffer, one.index});
          };
          return format("intrinsic {} {}{}{}", info(call.op).name, call.immediate,
                        join(call.places, "", place), list_text("with", call.arguments));
        },
        [&](const Pipeline& pipeline) {
          return format("pipeline {} to {} stages {}", declaration(pipeline.variable),
                        pipeline.steps, pipeline.stages);
        },
        [&](const AsyncCopy& copy) {
          return format("async_copy {} = {}", text(copy.to), text(copy.from));
        },
        [](const AwaitCopies& await) { return format("await_copies {}", await.pending); });
  }

 private:
  void line(int depth, const std::string& text) {
    text_.append(2 * depth, ' ').append(text).push_back('\n');
  }

  void print_sizes() {
    for (const Expr& size : host_sizes(kernel_)) {
      line(1, "size " + declaration(size));
    }
    if (takes_host_sizes(kernel_)) {
      return;
    }

    line(1, "arguments {");
    for (const SizeArgument& size : kernel_.sizes) {
      line(2, format("{}: {} = {}", declaration(size.symbol), size.type, size.value));
    }
    line(1, "}");
  }

  void print_settings() {
    const auto setting = [&](const char* name, const auto& value, const auto& usual) {
      if (value != usual) {
        line(1, format("{} {}", name, value));
      }
    };

    const Kernel usual;
    setting("condition", kernel_.condition, usual.condition);
    setting("blocks", kernel_.blocks, usual.blocks);
    setting("threads", kernel_.threads, usual.threads);
    setting("cluster", kernel_.cluster, usual.cluster);
    setting("resident_blocks", kernel_.resident_blocks, usual.resident_blocks);
    if (kernel_.ping_pong) {
      line(1, "ping_pong");
    }
    if (kernel_.staggers) {
      line(1, "staggers");
    }
    if (kernel_.has_coarse_functions) {
      line(1, "coarse_functions");
    }
    setting("index_type", kernel_.index_type, usual.index_type);
    setting("shared_bytes", kernel_.shared_bytes, usual.shared_bytes);
  }

  void print_block(const Block& block, int depth) {
    for (const Statement& statement : block) {
      if (const Loop* loop = as<Loop>(statement)) {
        line(depth, head(statement) + " {");
        print_block(loop->body, depth + 1);
        line(depth, "}");
      } else if (const Branch* branch = as<Branch>(statement)) {
        line(depth, head(statement) + " {");
        print_block(branch->then, depth + 1);
        if (!branch->otherwise.empty()) {
          line(depth, "} else {");
          print_block(branch->otherwise, depth + 1);
        }
        line(depth, "}");
      } else if (const TileCopy* copy = as<TileCopy>(statement)) {
        line(depth, head(statement) + " {");
        print_block(copy->body, depth + 1);
        line(depth + 1, "yield " + name(copy->value));
        line(depth, "}");
      } else if (const Pipeline* pipeline = as<Pipeline>(statement)) {
        line(depth, head(statement) + " {");
        print_block(pipeline->load, depth + 1);
        line(depth, "} compute {");
        print_block(pipeline->compute, depth + 1);
        line(depth, "}");
      } else {
        line(depth, head(statement));
      }
    }
  }

  // The verifier quotes statements whose values and buffers may not exist.
  std::string name(const Value& value) const {
    const auto number = numbers_.find(value.id);
    return number == numbers_.end() ? "?" : format("v{}", number->second);
  }

  bool exists(BufferId id) const { return id >= 0 && id < kernel_.buffers.size(); }

  std::string name(BufferId id) const { return exists(id) ? buffer_names_[id] : "?"; }

  std::string names(const std::vector<Value>& values) const {
    return join(values, ", ", [&](const Value& value) { return name(value); });
  }

  std::string allocation(BufferId id) const {
    if (!exists(id)) {
      return "local ?";
    }
    const Buffer& buffer = kernel_.buffers[id];
    return format("{} {}: {}[{}]{}{}", buffer.space == Space::shared ? "shared" : "local",
                  buffer_names_[id], buffer.element, buffer.extent, layout_text(buffer),
                  buffer.offset == 0 ? "" : format(" at {}", buffer.offset));
  }

  std::string text(const MatrixMultiply::Operand& operand) const {
    return (operand.offset == 0 ? name(operand.buffer)
                                : text(Access{operand.buffer, operand.offset})) +
           (operand.is_transposed ? " transposed" : "");
  }

  std::string text(const Access& access) const {
    return format("{}[{}]{}{}{}{}", name(access.buffer), access.index,
                  access.condition == 1 ? "" : format(" when {}", access.condition),
                  access.count ? format(" count {}", *access.count) : "",
                  access.skip ? format(" skip {}", *access.skip) : "",
                  access.aligned ? "" : " unaligned");
  }

  std::string text(const Definition& definition) const {
    return match(
        definition, [&](const Literal& literal) { return format("literal {}", literal.value); },
        [&](const FromIndex& from) {
          return format("from_index {}{}", from.index,
                        from.step == 0 ? "" : format(" step {}", from.step));
        },
        [&](const Apply& apply) {
          return format("{}{}({})", apply.is_approximate ? "approximate " : "", apply.op,
                        names(apply.operands));
        },
        [&](const Load& load) { return "load " + text(load.access); },
        [&](const Pack& pack) { return format("pack({})", names(pack.lanes)); },
        [&](const Permute& permute) {
          return format("permute({}, {}, {})", name(permute.first), name(permute.second),
                        join(permute.lanes));
        },
        [&](const Lane& lane) { return format("lane({}, {})", name(lane.vector), lane.lane); },
        [&](const Dot& dot) {
          return format("dot({}, {}, {})", name(dot.sums), name(dot.a), name(dot.b));
        },
        [&](const Fold& fold) { return format("fold({}, {})", fold.op, name(fold.vector)); },
        [&](const Decode& decode) {
          return format("decode({}, {}, {}, {})", name(decode.codes), name(decode.zero),
                        name(decode.scale), decode.byte);
        },
        [&](const Peer& peer) {
          return format("peer({}, {}{})", name(peer.value), peer.block,
                        peer.threads == 0 ? "" : format(", {}", peer.threads));
        },
        [&](const Vote& vote) { return format("vote({})", name(vote.value)); },
        [&](const Shuffle& shuffle) {
          return format("shuffle({}, {})", name(shuffle.value), shuffle.mask);
        });
  }

  const Kernel& kernel_;
  std::vector<std::string> buffer_names_;
  std::unordered_map<int, std::size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string to_string(const Type& type) {
  return type.lanes == 1 ? to_string(type.element) : format("{}x{}", type.element, type.lanes);
}

std::string to_string(const Kernel& kernel) {
  return Printer(kernel).print();
}

std::string describe(const Statement& statement, const Kernel& kernel) {
  return Printer(kernel).head(statement);
}

}  // namespace braze::loops
