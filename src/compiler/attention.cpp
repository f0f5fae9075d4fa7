#include "compiler/attention.h"

#include "base/format.h"
#include "codegen/emit.h"
#include "schedule/variant.h"

namespace braze::compiler {
namespace {

using sym::Expr;

/// As the source has them.
constexpr int block_threads = 128;
constexpr int tile_keys = 64;
constexpr int tile_rows = 64;
constexpr int vector_elements = 8;

/// A block that has no more tiles than this is done before a second launch could help.
constexpr int most_unsplit_tiles = 6;
/// With larger heads, a thread has no registers for a second tile of rows.
constexpr int largest_doubled_head = 64;

/// The kernel's symbols, by name.
struct Sizes {
  explicit Sizes(std::span<const Expr> all)
      : batch(all[0]),
        queries(all[1]),
        heads(all[2]),
        keys(all[3]),
        strides(all.subspan(5)),
        all(all) {}

  Expr batch;
  Expr queries;
  Expr heads;
  Expr keys;
  std::span<const Expr> strides;
  std::span<const Expr> all;
};

std::string constants_of(const graph::Graph& graph, const graph::Node& node) {
  const auto& attention = *node.as<graph::Attention>();
  const bool has_bias = node.operands.size() > 3;
  return format(R"(#define ELEMENT "{}"
#define HAS_BIAS {:d}
constexpr bool is_bf16 = {};
constexpr int head_size = {};
constexpr int group = {};
constexpr float scale = {:a};
constexpr bool is_causal = {};
constexpr int zeroed = {};
constexpr bool is_bias_wide = {};
constexpr bool bias_has_rows = {};
)",
                to_string(node.type), has_bias, node.type == bf16, node.shape[3].value(),
                attention.group, attention.scale, attention.is_causal,
                static_cast<int>(attention.zeroed), has_bias && graph[node.operands[3]].type == f32,
                has_bias && (attention.rows[3].row != 0 ||
                             (attention.group > 1 && attention.rows[3].head != 0)));
}

/// Blocks for each piece of the keys, when each takes this many tiles of rows.
Expr row_blocks(const Sizes& sizes, std::int64_t group, int tiles) {
  return sizes.batch * (sizes.heads / group) * ceil_div(sizes.queries * group, tiles * tile_rows);
}

plan::Code code_of(const graph::Node& node, const std::string& constants, const Sizes& sizes,
                   int tiles, const device::Target& target) {
  const std::int64_t size = node.shape[3].value();
  const Expr blocks = row_blocks(sizes, node.as<graph::Attention>()->group, tiles);

  // Few queries leave most units idle, unless the keys are cut into pieces for a second kernel to
  // merge.
  const Expr key_tiles = max(ceil_div(sizes.keys, tile_keys), 1);
  const Expr wanted = select(less_equal(key_tiles, most_unsplit_tiles), 1,
                             max(target.compute_units / max(blocks, 1), 1));
  const Expr piece_tiles = max(ceil_div(key_tiles, max(wanted, 1)), 1);
  const Expr pieces = ceil_div(key_tiles, piece_tiles);
  const Expr merged_rows = select(less(1, pieces), sizes.batch * sizes.queries * sizes.heads, 0);

  std::vector<Expr> is_aligned = {equal(schedule::aligned_inputs(), 1),
                                  equal(schedule::aligned_outputs(), 1)};
  for (const Expr& stride : sizes.strides) {
    is_aligned.push_back(divisible(stride, vector_elements));
  }

  plan::Code::Launch attend{
      .source = {.name = "attention",
                 .text = format("{}constexpr int row_tiles = {};\n{}", constants, tiles,
                                attention_source())},
      .entry = "attend",
      .blocks = blocks * pieces,
      .threads = block_threads,
      .cluster = 1,
      .shared_bytes = std::int64_t{4} * tile_keys * ((size + 15) / 16 * 16 + vector_elements) * 2,
      .buffer_count = node.operands.size() + 2,
      .sizes = {{pieces, i64}, {piece_tiles, i64}, {all_of(is_aligned), i64}},
      .starts_early = codegen::waits_for_earlier_kernels(target)};
  plan::Code::Launch merge = attend;
  for (const Expr& each : sizes.all) {
    attend.sizes.emplace_back(each, i64);
  }
  merge.entry = "merge_pieces";
  merge.blocks = merged_rows;
  merge.shared_bytes = 0;
  merge.sizes.resize(1);
  return {{max(merged_rows * pieces * (size + 2), 1) * std::int64_t{sizeof(float)}},
          {attend, merge}};
}

}  // namespace

bool has_attention_kernel(const device::Target& target) {
  return target.dialect == device::Dialect::cuda && target.compute_capability >= 80;
}

AttentionKernel attention_kernel(const graph::Graph& graph, const graph::Node& node,
                                 const device::Target& target) {
  const auto& attention = *node.as<graph::Attention>();
  AttentionKernel kernel{.key = constants_of(graph, node),
                         .symbols = {},
                         .values = attention.sizes(),
                         .variants = {},
                         .code = {}};
  kernel.values.insert(kernel.values.begin(), node.shape.begin(), node.shape.end() - 1);
  for (std::size_t i = 0; i < kernel.values.size(); ++i) {
    kernel.symbols.push_back(
        sym::symbol(format("s{}", i), i < 4 ? sym::non_negative : sym::Interval()));
  }

  // Twice the rows read each key half as often, if they still fill the device.
  const Sizes sizes(kernel.symbols);
  if (node.shape[3].value() <= largest_doubled_head) {
    const Expr rows = sizes.queries * attention.group;
    const Expr wastes_little =
        less_equal(8 * ceil_div(rows, 2 * tile_rows), 5 * ceil_div(rows, tile_rows));
    const Expr fills = less_equal(2 * target.compute_units, row_blocks(sizes, attention.group, 2));
    kernel.variants.push_back({"attention 128", both(wastes_little, fills)});
    kernel.code.push_back(code_of(node, kernel.key, sizes, 2, target));
  }
  kernel.variants.push_back({"attention 64", 1});
  kernel.code.push_back(code_of(node, kernel.key, sizes, 1, target));
  return kernel;
}

}  // namespace braze::compiler
