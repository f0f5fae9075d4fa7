// Every variant of the generated matmul, at every size that its kernel allows.

#include "base/format.h"
#include "codegen/device_kernel.h"
#include "drivers/cuda/nvrtc_compiler.h"
#include "schedule/matmul/rules.h"

namespace braze::testing {
namespace {

using schedule::Contraction;
using sym::Expr;

struct Form {
  DType type;
  bool a_transposed;
  bool b_transposed;
};

struct Sizes {
  int batch;
  int m;
  int n;
  int k;
};

const Expr batch = sym::symbol("batch");
const Expr m = sym::symbol("m");
const Expr n = sym::symbol("n");
const Expr k = sym::symbol("k");

/// c = a b + r, where c and r have the type of the sums.
Contraction with_residual(const Form& form) {
  const auto dense = [](loops::BufferId buffer, const Expr& rows, const Expr& columns,
                        bool transposed) {
    return [=](const Contraction::Run& run) {
      const Expr within = transposed ? run.column * rows + run.row : run.row * columns + run.column;
      return loops::Access{buffer, run.batch * rows * columns + within, run.exists, run.count};
    };
  };
  const auto operand = [](const auto& access, bool runs_along_k) {
    return Contraction::Operand{[=](loops::KernelBuilder& builder, const Contraction::Run& run) {
                                  return builder.load(access(run), run.lanes);
                                },
                                runs_along_k};
  };
  const auto finish = [=](loops::KernelBuilder& builder, std::span<const Contraction::Sums> sums) {
    for (const auto& [run, values, streamed] : sums) {
      const loops::Value residual = builder.load(dense(3, m, n, false)(run), run.lanes);
      builder.store(dense(0, m, n, false)(run), builder.apply(ScalarOp::add, {values, residual}));
    }
  };

  const DType wide = compute_type(form.type);
  return {.kernel = schedule::kernel_taking("matmul", {wide, form.type, form.type, wide},
                                            {batch, m, n, k}),
          .type = form.type,
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .spans = {batch * m * n, batch * m * k, batch * k * n},
          .a = operand(dense(1, m, k, form.a_transposed), !form.a_transposed),
          .b = operand(dense(2, k, n, form.b_transposed), form.b_transposed),
          .epilogue = {finish, 16 / static_cast<int>(size_of(form.type))}};
}

/// Small integers, whose sums are exact in any order.
std::vector<int> numbers(int count, unsigned state) {
  std::vector<int> values(count);
  for (int& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<int>(state >> 28) - 8;
  }
  return values;
}

/// With rubbish after them, which no kernel may read or change.
Elements elements_of(DType type, const std::vector<int>& values) {
  Elements elements(type);
  for (const int value : values) {
    elements.push_back(Scalar::from_integer(type, value));
  }
  elements.bytes().append(64, '\xff');
  return elements;
}

struct Problem {
  Problem(const Form& form, const Sizes& size)
      : sizes{{batch, size.batch},
              {m, size.m},
              {n, size.n},
              {k, size.k},
              {schedule::aligned_inputs(), 1},
              {schedule::aligned_outputs(), 1}} {
    const std::vector<int> a = numbers(size.batch * size.m * size.k, 1);
    const std::vector<int> b = numbers(size.batch * size.k * size.n, 2);
    std::vector<int> c = numbers(size.batch * size.m * size.n, 3);
    const DType wide = compute_type(form.type);
    buffers = {Elements(wide, c.size() + 64 / size_of(wide), '\xff'), elements_of(form.type, a),
               elements_of(form.type, b), elements_of(wide, c)};

    for (int at = 0; at < std::ssize(c); ++at) {
      const int matrix = at / size.n / size.m;
      const int i = at / size.n % size.m;
      const int j = at % size.n;
      for (int p = 0; p < size.k; ++p) {
        c[at] +=
            a[matrix * size.m * size.k + (form.a_transposed ? p * size.m + i : i * size.k + p)] *
            b[matrix * size.k * size.n + (form.b_transposed ? j * size.k + p : p * size.n + j)];
      }
    }
    wanted = elements_of(wide, c).bytes();
  }

  sym::Substitution sizes;
  std::vector<Elements> buffers;
  std::string wanted;
};

class Matmuls : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (!IsSkipped() && !HasFailure() && target().is_cpu()) {
      GTEST_SKIP() << "a CPU has a schedule of its own";
    }
  }

  /// A software OpenCL device takes seconds for each kernel.
  static bool is_sampled() {
    return GetParam() == "opencl" && std::getenv("BRAZE_TEST_ALL") == nullptr;
  }

  /// The device, as if it had NVIDIA's registers and matrix instructions. It then runs their
  /// schedules by the plain lowering.
  device::Target equipped() const {
    device::Target result = target();
    const device::Target ampere = device::named_target("sm_80");
    result.unit_registers = ampere.unit_registers;
    result.matrix_instructions = ampere.matrix_instructions;
    return result;
  }

  void check(const Form& form, const device::Target& target,
             const std::vector<Sizes>& calls) const {
    std::vector<Problem> problems;
    problems.reserve(calls.size());
    for (const Sizes& sizes : calls) {
      problems.emplace_back(form, sizes);
    }

    for (const schedule::Variant& variant : contraction_variants(with_residual(form), target)) {
      SCOPED_TRACE(
          format("{} {} {} {}", variant.name, form.type, form.a_transposed, form.b_transposed));
      const loops::Kernel kernel = variant.build().kernels.at(0);
      const DeviceKernel multiply(*device_, kernel);
      int runs = 0;
      for (const Problem& problem : problems) {
        if (sym::evaluate(kernel.condition, problem.sizes) != 0) {
          std::vector<Elements> buffers = problem.buffers;
          multiply(buffers, problem.sizes);
          EXPECT_TRUE(buffers[0].bytes() == problem.wanted)
              << "at " << to_string(substitute(m, problem.sizes)) << " rows";
          ++runs;
        }
      }
      EXPECT_GT(runs, 0);
    }
  }

  /// Sizes of 1, an empty sum, odd sizes, more steps than stages, and a band of tiles and a bit.
  const std::vector<Sizes> edges_ = {{1, 1, 1, 1},      {2, 16, 8, 0},    {2, 8, 8, 8},
                                     {3, 17, 33, 19},   {1, 67, 70, 130}, {2, 136, 72, 40},
                                     {1, 24, 136, 328}, {2, 1160, 136, 8}};
};

TEST_P(Matmuls, RegisterTilesAreRightAtEdgeSizes) {
  check({f32, false, true}, equipped(), edges_);
}

TEST_P(Matmuls, TensorCoresAreRightAtEdgeSizes) {
  check({f16, false, false}, equipped(), edges_);
  if (!is_sampled()) {
    check({bf16, true, true}, equipped(), edges_);
  }
}

TEST_P(Matmuls, AreRightInEveryTypeAndOrder) {
  if (is_sampled()) {
    check({i8, true, false}, target(), edges_);
    return;
  }
  const Form forms[] = {{f16, false, true},  {bf16, true, false}, {f32, true, true},
                        {f64, false, false}, {i8, true, false},   {i64, false, true}};
  for (const Form& form : forms) {
    if (form.type != f64 || target().has_f64) {
      check(form, target(), edges_);
    }
  }
}

TEST_P(Matmuls, AreRightInSmallBlocks) {
  device::Target small = target();
  small.max_block_threads = std::min(small.max_block_threads, 32);
  check({f32, false, false}, small, edges_);
}

// Small enough for Oclgrind, which looks for races in it.
TEST_P(Matmuls, ABlockReusesItsSharedMemoryFromStepToStepAndTileToTile) {
  device::Target few_blocks = equipped();
  few_blocks.max_grid[0] = 4;
  few_blocks.block_shared_bytes = std::min<std::int64_t>(few_blocks.block_shared_bytes, 24 << 10);
  check({f16, false, true}, few_blocks, {{1, 72, 8, 56}, {5, 1, 3, 33}});
  check({f32, true, false}, few_blocks, {{1, 72, 8, 24}, {5, 1, 3, 17}});
}

INSTANTIATE_TEST_SUITE_P(, Matmuls, OnDevice::backends(), OnDevice::name);

std::string source_of(const schedule::Variant& variant, const device::Target& target) {
  const loops::Kernel kernel = loops::optimize(variant.build().kernels.at(0), target);
  EXPECT_TRUE(loops::fits(kernel, target)) << variant.name << " on " << target.name;
  return codegen::emit(kernel, target);
}

TEST(MatmulVariants, UseTensorCoresAndAsynchronousCopiesFromSm80On) {
  for (const char* name : {"sm_75", "sm_80", "sm_89", "sm_90", "gfx942", "sycl", "opencl"}) {
    const device::Target target = device::named_target(name);
    const bool has_them = target.compute_capability >= 80;
    for (const auto& variant : contraction_variants(with_residual({bf16, false, true}), target)) {
      const std::string source = source_of(variant, target);
      EXPECT_EQ(source.find("mma.sync") != std::string::npos,
                has_them && variant.name.find("tensor cores") != std::string::npos)
          << variant.name << " on " << name;
      EXPECT_EQ(source.find("cp.async") != std::string::npos,
                has_them && variant.name.starts_with("tensor cores"))
          << variant.name << " on " << name;
    }
  }
}

TEST(MatmulVariants, CompileForTensorCores) {
  const device::Target target = device::named_target("sm_80");
  std::unique_ptr<device::Compiler> nvrtc;
  try {
    nvrtc = cuda::make_nvrtc_compiler(target);
  } catch (const Error& error) {
    BRAZE_SKIP_FOR_PACKAGE(error.what());
  }
  for (const auto& variant : contraction_variants(with_residual({f16, false, false}), target)) {
    EXPECT_FALSE(nvrtc->compile({"matmul", source_of(variant, target)}).bytes.empty());
  }
}

}  // namespace
}  // namespace braze::testing
