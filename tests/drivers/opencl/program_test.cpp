#include "fixture.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

/// Each test has an empty cache, and nothing in memory.
class OpenClProgram : public OpenCl {
 protected:
  void SetUp() override {
    OpenCl::SetUp();
    if (!IsSkipped() && !HasFailure()) {
      opencl::release(device());
    }
  }

  TemporaryCache cache_;
};

/// `__kernel void seven(__global uint* x) { *x = 7; }`, in the words of the SPIR-V specification.
std::string spirv_module() {
  std::vector<std::uint32_t> words = {0x07230203, 0x00010000, 0, 9, 0};
  const auto add = [&](std::uint32_t opcode, std::vector<std::uint32_t> operands) {
    words.push_back((operands.size() + 1) << 16 | opcode);
    words.insert(words.end(), operands.begin(), operands.end());
  };

  add(17, {4});                       // Capability Addresses
  add(17, {6});                       // Capability Kernel
  add(14, {2, 2});                    // MemoryModel Physical64 OpenCL
  add(15, {6, 1, 0x65766573, 0x6e});  // EntryPoint Kernel %1 "seven"
  add(19, {2});                       // %2 = TypeVoid
  add(21, {3, 32, 0});                // %3 = TypeInt 32
  add(32, {4, 5, 3});                 // %4 = TypePointer CrossWorkgroup %3
  add(33, {5, 2, 4});                 // %5 = TypeFunction %2 %4
  add(43, {3, 6, 7});                 // %6 = Constant %3 7
  add(54, {2, 1, 0, 5});              // %1 = Function %2 None %5
  add(55, {4, 7});                    // %7 = FunctionParameter %4
  add(248, {8});                      // %8 = Label
  add(62, {7, 6});                    // Store %7 %6
  add(253, {});                       // Return
  add(56, {});                        // FunctionEnd
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]};
}

TEST_F(OpenClProgram, RunsSpirv) {
  EXPECT_FAILS(invalid_argument, "not a SPIR-V module",
               opencl::compile_spirv(device(), "text", "f"));
  if (!facts().has_spirv) {
    EXPECT_FAILS(unsupported, "SPIR-V", opencl::compile_spirv(device(), spirv_module(), "seven"));
    return;
  }

  const Tensor x = Tensor::zeros(device(), u32, {1});
  opencl::compile_spirv(device(), spirv_module(), "seven").launch(grid(1, 1), x);
  EXPECT_EQ(x.to_vector<std::uint32_t>()[0], 7);
}

TEST_F(OpenClProgram, RunsItsOwnBinary) {
  const std::string bytes = opencl::binary(device().compile(increment_source, "increment"));
  const Tensor x = Tensor::from_host(device(), {3}, counting(3));
  device().load_binary(bytes, "increment").launch(elements(3), x, 3);
  EXPECT_EQ(x.to_vector<float>(), counting(3, 1));
}

TEST_F(OpenClProgram, BuildsANamedSourceOnceForEachSetOfOptions) {
  const opencl::Sources sources(device(), {{"step.h", "#define TWICE (2 * STEP)"},
                                           {"broken", "nonsense"},
                                           {"steps", R"(#include "step.h"
      __kernel void up(__global int* x) { *x += TWICE; }
      __kernel void down(__global int* x) { *x -= STEP; }
      __kernel void line(__global int* x) { *x = __LINE__; })"}});

  const Tensor x = Tensor::zeros(device(), i32, {1});
  const auto before = stats().compiles;
  for (const char* step : {"1", "10", "1"}) {
    for (const char* entry : {"up", "down"}) {
      sources.kernel("steps", entry, f32, {.defines = {{"STEP", step}}}).launch(grid(1, 1), x);
    }
  }
  EXPECT_EQ(x.to_vector<int>()[0], 12);
  sources.kernel("steps", "line", f32, {.defines = {{"STEP", "1"}}}).launch(grid(1, 1), x);
  EXPECT_EQ(x.to_vector<int>()[0], 4);
  EXPECT_EQ(stats().compiles - before, 2);

  EXPECT_FAILS(not_found, "broken, step.h, steps", sources.kernel("absent", "up"));
  EXPECT_FAILS(compile, "cannot compile broken", sources.kernel("broken", "up"));
  EXPECT_FAILS(invalid_argument, "f32 or f16", sources.kernel("steps", "up", f64));
}

TEST_F(OpenClProgram, BuildsOneSourceInEitherPrecision) {
  const opencl::Sources sources(device(), {{"twice", R"(
    __kernel void twice(__global stored* x, __global int* size) {
      store_real4(load_real4(0, x) * (real)2, 0, x);
      store_real(load_real(4, x) * (real)2, 4, x);
      *size = sizeof(real);
    })"}});
  const Tensor size = Tensor::empty(device(), i32, {1});

  const Tensor singles = Tensor::from_host(device(), {5}, counting(5));
  sources.kernel("twice", "twice", f32).launch(grid(1, 1), singles, size);
  EXPECT_EQ(singles.to_vector<float>(), std::vector<float>({0, 2, 4, 6, 8}));
  EXPECT_EQ(size.to_vector<int>()[0], 4);

  std::vector<std::uint16_t> bits = {0, 0x3c00, 0x4000, 0xbc00, 0x3800};
  const Tensor halves = Tensor::from_host(device(), f16, {5}, bits.data());
  sources.kernel("twice", "twice", f16).launch(grid(1, 1), halves, size);
  halves.read(bits.data());
  EXPECT_EQ(bits, std::vector<std::uint16_t>({0, 0x4000, 0x4400, 0xc000, 0x3c00}));
  EXPECT_EQ(size.to_vector<int>()[0], facts().has_f16 ? 2 : 4);
}

TEST_F(OpenClProgram, ReadsAndWritesImagesInEitherPrecision) {
  const opencl::Sources sources(device(), {{"twice", R"(
    __kernel void twice(__write_only image2d_t y, __read_only image2d_t x) {
      write_real4(y, (int2)(0, 0), read_real4(x, (int2)(0, 0)) * (real)2);
    })"}});
  const auto doubled = [&](DType type, auto pixel) {
    const Tensor x = opencl::empty(device(), type, {1, 1, 4}, opencl::Storage::image);
    const Tensor y = opencl::empty(device(), type, {1, 1, 4}, opencl::Storage::image);
    x.write(pixel.data());
    sources.kernel("twice", "twice", type).launch(grid(1, 1), y, x);
    y.read(pixel.data());
    return pixel;
  };
  EXPECT_EQ(doubled(f32, counting(4)), std::vector<float>({0, 2, 4, 6}));
  EXPECT_EQ(doubled(f16, std::vector<std::uint16_t>{0, 0x3c00, 0xbc00, 0x3800}),
            std::vector<std::uint16_t>({0, 0x4000, 0xc000, 0x3c00}));
}

TEST_F(OpenClProgram, RefusesANumberForASampler) {
  const Kernel kernel = device().compile("__kernel void f(sampler_t s) {}", "f");
  EXPECT_FAILS(invalid_argument, "a sampler", kernel.launch(grid(1, 1), std::int64_t{8}));
}

TEST_F(OpenClProgram, ShipsBinariesAndTuningToAnAppWithNoCacheFolder) {
  const std::string source = std::string(increment_source) + "// shipped";
  const Tensor x = Tensor::zeros(device(), f32, {757});
  const int count = 757;
  const auto tuned = [&](Tune mode) {
    return tune(device().compile(source, "increment"), elements(count), {x, count}, {.mode = mode});
  };
  const Tuned winner = tuned(Tune::fast);
  const std::string path = cache_.path("shipped");
  export_cache_file(path);

  set_options({});
  opencl::release(device());
  EXPECT_EQ(import_cache_file(path), 2);
  const auto before = stats().compiles;
  const Tuned again = tuned(Tune::fast);
  EXPECT_EQ(stats().compiles, before);
  EXPECT_EQ(again.trials, 0);
  EXPECT_EQ(again.kernel.configuration(again.launch).block,
            winner.kernel.configuration(winner.launch).block);

  again.kernel.launch(again.launch, x, count);
  EXPECT_EQ(x.to_vector<float>(), std::vector<float>(count, 1));
}

TEST_F(OpenClProgram, RefusesADamagedExport) {
  device().compile(increment_source, "increment");
  const std::string exported = export_cache();
  EXPECT_FAILS(invalid_argument, "cut short",
               import_cache(exported.substr(0, exported.size() - 1)));
  EXPECT_FAILS(invalid_argument, "not an export", import_cache("something else"));
}

TEST_F(OpenClProgram, LogsToTheAppsFunction) {
  std::string log;
  Options changed = options();
  changed.log_to = [&](std::string_view line) { log += line; };
  set_options(changed);
  device().compile(increment_source, "increment");
  EXPECT_TRUE(log.starts_with("compiled increment for opencl:0")) << log;
}

}  // namespace
}  // namespace braze::testing
