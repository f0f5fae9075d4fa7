// wgmma, which finds each operand in shared memory by a descriptor. The PTX manual's "Matrix
// Descriptor Format" and "Canonical Layouts" define those.

#include <optional>

#include "base/format.h"
#include "codegen/c/dialect.h"
#include "codegen/c/matrix.h"
#include "loops/matrix_instruction.h"

namespace braze::codegen::c {
namespace {

/// A descriptor counts bytes in these units, and its strides are between groups of so many lines.
constexpr int unit_bytes = 16;
constexpr int group_lines = 8;

/// `across` is along m in a, and along n in b.
class Descriptors {
 public:
  /// An instruction takes every `skip`th group of lines, from `across` on.
  Descriptors(const loops::MatrixMultiply::Operand& operand, bool is_left, const Expr& across,
              int skip, const loops::Kernel& kernel, const Memory& memory, Writer& writer)
      : tile_(kernel.buffers[operand.buffer]),
        layout_(loops::matrix_of(operand, kernel)),
        is_left_(is_left),
        low_(writer.temporary()) {
    const int swizzle = layout_.swizzle;
    const int panel_stride = is_transposed() ? layout_.lines() * swizzle / unit_bytes : 1;
    const int group_stride = skip * group_lines * swizzle / unit_bytes;
    const std::uint32_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
    high_ = mode << 30 | group_stride;
    writer.line(format("u32 {} = ({} & 0x3ffff) / {} | {};", low_,
                       memory.shared_address(operand.buffer, operand.offset + place(across, 0)),
                       unit_bytes, panel_stride << 16));
    writer.line(format(R"(asm volatile("" : "+r"({}));)", low_));
  }

  /// Whether the tile's lines run across k.
  bool is_transposed() const { return layout_.column_major == is_left_; }

  std::string at(int across, int depth) const {
    return format("(u64){:#x} << 32 | ({} + {})", high_, low_,
                  place(across, depth).value() * size_of(tile_.element) / unit_bytes);
  }

 private:
  Expr place(const Expr& across, const Expr& depth) const {
    return layout_.place(tile_.element, is_left_ ? across : depth, is_left_ ? depth : across);
  }

  const loops::Buffer& tile_;
  loops::TileLayout layout_;
  bool is_left_;
  std::string low_;
  std::uint32_t high_ = 0;
};

}  // namespace

// One instruction gives a warp two groups of rows. Where the warp has 2 s groups, there are s
// instructions, or *slabs*, each of which takes every s-th group of the warpgroup's.
void write_warpgroup_multiply(const loops::MatrixMultiply& multiply,
                              const device::MatrixInstruction& instruction,
                              const loops::Kernel& kernel, Memory& memory, Writer& writer) {
  const loops::FragmentLayout& layout = *kernel.buffers[multiply.sums].fragments;
  const int slabs = layout.rows.slots() / 2;
  const Expr warpgroup = loops::warp_index() % layout.rows.warps / instruction.warps;
  const int depth = loops::matrix_of(multiply.a, kernel).columns;
  std::optional<Descriptors> a;
  const std::string words = writer.temporary();
  if (kernel.buffers[multiply.a.buffer].tile) {
    a.emplace(multiply.a, true, warpgroup * slabs * instruction.m, slabs, kernel, memory, writer);
  } else {
    std::vector<std::string> all;
    for (int k = 0; k < depth; k += instruction.k) {
      for (int slab = 0; slab < slabs; ++slab) {
        all.push_back(
            join(words_of_fragments(multiply.a.buffer, slab, slab + slabs, k, kernel, memory)));
      }
    }
    writer.line(format("u32 {}[] = {{{}}};", words, join(all)));
  }
  const Descriptors b(multiply.b, false, 0, 1, kernel, memory, writer);

  const std::string sums = memory.name(multiply.sums);
  const int count = 2 * layout.columns.slots();
  std::vector<std::string> numbers;
  while (std::ssize(numbers) < count) {
    numbers.push_back(format("%{}", numbers.size()));
  }
  const std::string operands =
      a ? format("%{}, %{}", count, count + 1)
        : format("{{%{}, %{}, %{}, %{}}}, %{}", count, count + 1, count + 2, count + 3, count + 4);
  // Only floats can be negated, and only those of 16 bits transposed.
  std::string options = is_float(instruction.operands) ? ", 1, 1" : "";
  if (is_half(instruction.operands)) {
    options += format("{}, {:d}", a ? format(", {:d}", a->is_transposed()) : "", b.is_transposed());
  }
  const auto type_of = [&](const loops::MatrixMultiply::Operand& operand) {
    return instruction.operands == f32 ? "tf32" : ptx_name(kernel.buffers[operand.buffer].element);
  };
  const auto ptx = [&](bool adds) {
    return format("wgmma.mma_async.sync.aligned.m{}n{}k{}.{}.{}.{} {{{}}}, {}, {:d}{};",
                  instruction.m, layout.columns.extent(), instruction.k, ptx_name(instruction.sums),
                  type_of(multiply.a), type_of(multiply.b), join(numbers), operands, adds, options);
  };

  writer.line(format("begin_multiply({}{});", sums, a ? "" : ", " + words));
  for (int k = 0, word = 0; k < depth; k += instruction.k) {
    for (int slab = 0; slab < slabs; ++slab) {
      // A pair of columns in the upper row, the same in the lower, and on to the next pair.
      std::vector<std::string> registers;
      for (int i = 0; i < count; ++i) {
        registers.push_back(format(R"("+{}"({}[{}]))", instruction.sums == f32 ? "f" : "r", sums,
                                   layout.slot(slab + i / 2 % 2 * slabs, i / 4 * 2 + i % 2)));
      }
      const std::string left =
          a ? format(R"("l"({}))", a->at(slab * group_lines, k))
            : format(R"("r"({0}[{1}]), "r"({0}[{1} + 1]), "r"({0}[{1} + 2]), "r"({0}[{1} + 3]))",
                     words, word);
      word += 4;
      writer.line(format(R"(asm volatile("{}" : {} : {}, "l"({}));)",
                         ptx(k > 0 || !multiply.overwrites), join(registers), left, b.at(0, k)));
    }
  }
  writer.line("end_multiply();");
}

}  // namespace braze::codegen::c
