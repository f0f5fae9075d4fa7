#include "codegen/c/matrix.h"

#include <optional>

#include "base/format.h"
#include "loops/matrix_instruction.h"

namespace braze::codegen::c {
namespace {

/// One load gives a warp four matrices of 8 by 8, which make a tile of 16 by 16. Each thread names
/// a line of one of them, and gets two neighbours along k from each.
constexpr int matrix_side = 8;
/// A line of one holds twice as many bytes as 16-bit elements.
constexpr int line_bytes = 16;
constexpr int fragment_side = 2 * matrix_side;
constexpr int warp_threads = 4 * matrix_side;

/// Loads the fragments of an operand, 16 by 16 at a time. `across` is along m in a, and along n in
/// b.
class Fragments {
 public:
  Fragments(const loops::MatrixMultiply::Operand& operand, bool is_left,
            const loops::Spread& spread, const Expr& warp, const loops::Kernel& kernel,
            const Memory& memory, Writer& writer)
      : tile_(kernel.buffers[operand.buffer]),
        layout_(loops::matrix_of(operand, kernel)),
        is_left_(is_left),
        lines_run_along_k_(layout_.column_major != is_left),
        count_(spread.extent() / spread.warps / fragment_side),
        writer_(writer),
        start_(writer.temporary()),
        own_(writer.temporary()) {
    // An instruction takes a's matrices down its columns, and b's two for each 8 columns.
    const Expr thread = loops::thread_index();
    const Expr matrix = thread % warp_threads / matrix_side;
    Expr across = warp * count_ * fragment_side + (is_left ? matrix % 2 : matrix / 2) * matrix_side;
    Expr depth = (is_left ? matrix / 2 : matrix % 2) * (line_bytes / element_bytes());
    Expr& line = lines_run_along_k_ ? across : depth;
    line = line + thread % matrix_side;

    writer.line(format("const u32 {} = {};", start_,
                       memory.shared_address(operand.buffer, operand.offset)));
    writer.line(format("const u32 {} = {} * (u32){};", own_, element_bytes(),
                       memory.swizzled(operand.buffer, place(across, depth))));
  }

  /// The variables that hold the warp's fragments at that depth.
  std::vector<std::string> load(int depth) const {
    std::vector<std::string> variables;
    for (int i = 0; i < count_; ++i) {
      // Within a panel's line it has no bit in common with the thread's own place.
      const std::int64_t bytes = place(i * fragment_side, depth).value() * element_bytes();
      const std::int64_t within = bytes % layout_.swizzle;
      variables.push_back(writer_.temporary());
      writer_.line(format("const bytes16 {} = load_matrices{}({} + ({} ^ {}) + {});",
                          variables.back(), lines_run_along_k_ ? "" : "_transposed", start_, own_,
                          within, bytes - within));
    }
    return variables;
  }

 private:
  int element_bytes() const { return static_cast<int>(size_of(tile_.element)); }

  Expr place(const Expr& across, const Expr& depth) const {
    return layout_.place(tile_.element, is_left_ ? across : depth, is_left_ ? depth : across);
  }

  const loops::Buffer& tile_;
  loops::TileLayout layout_;
  bool is_left_;
  bool lines_run_along_k_;
  int count_;
  Writer& writer_;
  std::string start_;
  std::string own_;
};

}  // namespace

std::vector<std::string> words_of_fragments(loops::BufferId id, int upper, int lower, int depth,
                                            const loops::Kernel& kernel, Memory& memory) {
  const loops::Buffer& buffer = kernel.buffers[id];
  const loops::Spread& columns = buffer.fragments->columns;
  std::vector<std::string> words;
  for (const int slot : {depth / columns.threads, depth / columns.threads + columns.run}) {
    for (const int row : {upper, lower}) {
      const std::string word =
          memory.load({id, buffer.fragments->slot(row, slot)}, {buffer.element, columns.run})[0];
      words.push_back(buffer.element == f32 ? format("bits_f32({})", word) : word);
    }
  }
  return words;
}

void write_multiply(const loops::MatrixMultiply& multiply,
                    const device::MatrixInstruction& instruction, const loops::Kernel& kernel,
                    Memory& memory, Writer& writer) {
  const loops::FragmentLayout& layout = *kernel.buffers[multiply.sums].fragments;
  const Expr warp = loops::thread_index() % layout.threads() / warp_threads;
  std::optional<Fragments> a;
  if (kernel.buffers[multiply.a.buffer].tile) {
    a.emplace(multiply.a, true, layout.rows, warp / layout.columns.warps, kernel, memory, writer);
  }
  const Fragments b(multiply.b, false, layout.columns, warp % layout.columns.warps, kernel, memory,
                    writer);

  const DType other = kernel.buffers[multiply.b.buffer].element;
  const std::string function =
      format("mma_m{}n{}k{}_{}{}", instruction.m, instruction.n, instruction.k,
             instruction.operands, size_of(other) == 1 ? format("_{}", other) : "");
  const std::string sums = memory.name(multiply.sums);
  for (int k = 0; k < loops::matrix_of(multiply.a, kernel).columns; k += instruction.k) {
    std::vector<std::string> left = a ? a->load(k) : std::vector<std::string>();
    for (int row = 0; !a && row < layout.rows.slots(); row += 2) {
      left.push_back(format(
          "{{{}}}", join(words_of_fragments(multiply.a.buffer, row, row + 1, k, kernel, memory))));
    }
    const std::vector<std::string> right = b.load(k);
    for (int i = 0; i < std::ssize(left); ++i) {
      for (int j = 0; j < layout.columns.repeats; ++j) {
        const int upper = layout.slot(2 * i, 2 * j);
        const int lower = layout.slot(2 * i + 1, 2 * j);
        writer.line(format("{0}({1} + {2}, {1} + {3}, {4}, {5}.{6}, {5}.{7});", function, sums,
                           upper, lower, left[i], right[j / 2], j % 2 == 0 ? "x" : "z",
                           j % 2 == 0 ? "y" : "w"));
      }
    }
  }
}

}  // namespace braze::codegen::c
