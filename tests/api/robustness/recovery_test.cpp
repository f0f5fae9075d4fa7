// A request that fails leaves its program fit for the next.
#include <cstdlib>
#include <new>

#include "braze/program.h"
#include "support/errors.h"
#include "support/temporary_cache.h"

namespace {

/// When this counts down to zero, one allocation of this thread fails.
thread_local std::int64_t allocations_left = -1;

}  // namespace

void* operator new(std::size_t bytes) {
  void* memory = allocations_left-- == 0 ? nullptr : std::malloc(bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace braze::testing {
namespace {

using Floats = std::vector<float>;
using Indices = std::vector<std::int64_t>;

class Recovery : public ::testing::Test {
 protected:
  /// The temporary `table` has n x n elements.
  Program make_program() const {
    return compile(Graph::from_text(R"(braze graph 1
      dim n, k
      input x: f32[n]
      input picks: i64[k]
      halves = broadcast_to(reshape(x / 2, [n, 1]), [n, 2])
      table = matmul(halves, broadcast_to(x, [2, n]))
      output y = take(sum(table, 1), picks))"),
                   cpu);
  }

  Tensors request(std::int64_t count, std::int64_t pick = 0) const {
    return {{"x", Tensor::from_host(cpu, {count}, Floats(count, 2))},
            {"picks", Tensor::from_host(cpu, {1}, Indices{pick})}};
  }

  void expect_to_serve(const Program& program, std::int64_t count) const {
    EXPECT_EQ(program.run(request(count)).at("y").to_vector<float>(), Floats{4.0F * count});
  }

  /// Whether the action made so many allocations, of which the next then failed.
  template <typename Action>
  static bool runs_out_after(std::int64_t allocations, Action action) {
    allocations_left = allocations;
    try {
      action();
    } catch (const std::bad_alloc&) {
      EXPECT_LT(allocations_left, 0);
    }
    return std::exchange(allocations_left, -1) < 0;
  }

  static void wait_for_variants() {
    Options changed = options();
    changed.variants = Variants::wait;
    set_options(changed);
  }

  TemporaryCache folder;
  const Device cpu = Device::open("cpu");
};

TEST_F(Recovery, FromARequestTooLargeForMemory) {
  const Program program = make_program();
  float one = 1;
  for (int time = 0; time < 2; ++time) {
    Tensors huge = request(1);
    huge.insert_or_assign("x", Tensor::wrap(cpu, f32, {1 << 24}, &one, {0}));
    EXPECT_TRUE(
        fails_with(ErrorKind::out_of_memory, "cannot allocate", [&] { program.run(huge); }));
    expect_to_serve(program, 5);
  }
}

TEST_F(Recovery, FromAnyAllocationOfACallFailing) {
  wait_for_variants();
  const Tensors inputs = request(5);
  expect_to_serve(make_program(), 5);

  // A shape that the program has not seen, of the variants that it has.
  const Program program = make_program();
  expect_to_serve(program, 5);
  std::int64_t allocations = 0;
  for (bool ran_out = true; ran_out; ++allocations) {
    Tensors unseen = inputs;
    const std::int64_t picks = allocations + 2;
    unseen.insert_or_assign("picks", Tensor::from_host(cpu, {picks}, Indices(picks)));
    ran_out = runs_out_after(allocations, [&] { program.run(unseen); });
    EXPECT_EQ(program.run(unseen).at("y").to_vector<float>(), Floats(picks, 20));
  }
  EXPECT_GT(allocations, 20);
}

TEST_F(Recovery, FromAFailedCompile) {
  // A dump that cannot be written stops the compile, for as long as it is asked for.
  const Program program = make_program();
  const Options usual = options();
  Options failing = usual;
  failing.dump = folder.write("file", "") + "/dump";
  set_options(failing);
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "cannot write", [&] { program.run(request(5)); }));

  set_options(usual);
  expect_to_serve(program, 5);
}

TEST_F(Recovery, FromAKernelThatNeverCompiles) {
  const Operation broken = {.name = "broken",
                            .inputs = "x: f32[n]",
                            .outputs = "y: f32[n]",
                            .kernels = {{"llvm", "no program", "run", "elements(n)"}}};
  Graph g;
  g.output("y", custom(broken, {g.input("x", f32, {3})})[0]);
  const Program program = compile(g, cpu);
  for (int time = 0; time < 2; ++time) {
    EXPECT_TRUE(fails_with(ErrorKind::compile, "no program",
                           [&] { program.run({{"x", Tensor::zeros(cpu, f32, {3})}}); }));
    expect_to_serve(make_program(), 5);
  }
}

TEST_F(Recovery, FromBadInputs) {
  const auto with_x = [&](DType type, const Extents& shape) {
    Tensors inputs = request(5);
    inputs.insert_or_assign("x", Tensor::zeros(cpu, type, shape));
    return inputs;
  };
  const std::pair<Tensors, const char*> requests[] = {
      {{}, "'x' is missing"},
      {with_x(f64, {5}), "'x' is f64"},
      {with_x(f32, {5, 1}), "'x' has shape [5, 1]"},
      {request(5, 5), "index 5 is out of range"},
      {request(0), "index 0 is out of range"},
  };

  const Program program = make_program();
  for (const auto& [inputs, cause] : requests) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, cause, [&] { program.run(inputs); }));
    expect_to_serve(program, 5);
  }
}

TEST_F(Recovery, FromSizesThatOverflow) {
  const Program program = make_program();
  float one = 1;
  Tensors inputs = request(1);
  inputs.insert_or_assign("x", Tensor::wrap(cpu, f32, {std::int64_t{1} << 32}, &one, {0}));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "overflows", [&] { program.run(inputs); }));
  expect_to_serve(program, 5);
}

}  // namespace
}  // namespace braze::testing
