// What a server written in C does with programs.
#include <array>
#include <deque>
#include <numeric>

#include "api/graph/program_fixture.h"
#include "api/jit/c_boundary.h"
#include "braze/stats.h"
#include "support/c_errors.h"
#include "support/temporary_cache.h"

namespace braze::testing {
namespace {

using Floats = std::vector<float>;

/// Releases the handle that a call writes to it.
template <typename T, void (*release)(T*)>
struct Owned {
  Owned() = default;
  Owned(const Owned&) = delete;
  ~Owned() { release(handle); }

  T* handle = nullptr;
};

using OwnedProgram = Owned<braze_program, braze_program_release>;
using OwnedTensor = Owned<braze_tensor, braze_tensor_release>;
using OwnedDecoding = Owned<braze_decoding, braze_decoding_release>;

constexpr const char* twice = "dim n input x: f32[n] output y = x * 2";
constexpr const char* product = "dim n input x: f32[1, n] output y = matmul(x, x, b_transposed)";
constexpr const char* decoder = R"(
  dim p, n
  input past: f32[p]
  input x: f32[n]
  output present = concatenate([past, x], 0)
  output total = sum(present))";

class CPrograms : public Programs {
 protected:
  braze_device* c_device() const {
    braze_device* opened = nullptr;
    EXPECT_TRUE(succeeded(braze_device_open(device().name().c_str(), &opened)));
    return opened;
  }

  static std::string graph(const char* statements) {
    return std::string("braze graph 1 ") + statements;
  }

  void load(const char* statements, OwnedProgram& program) const {
    const std::string text = graph(statements);
    ASSERT_TRUE(succeeded(braze_program_load_from_memory(c_device(), text.data(), text.size(),
                                                         nullptr, &program.handle)));
  }

  /// It lasts as long as the test.
  braze_tensor* tensor(const Floats& values, std::size_t rank = 1) {
    const std::array<std::int64_t, 2> shape = {1, std::ssize(values)};
    braze_tensor*& made = tensors_.emplace_back().handle;
    EXPECT_TRUE(succeeded(braze_tensor_create(c_device(), nullptr, BRAZE_F32, rank,
                                              &shape[2 - rank], values.data(), &made)));
    return made;
  }

  static Floats values(const braze_tensor* tensor) { return c::unwrap(tensor).to_vector<float>(); }

  static Floats run(const OwnedProgram& program, braze_tensor* x) {
    OwnedTensor y;
    EXPECT_TRUE(succeeded(braze_program_run(program.handle, &x, 1, &y.handle, 1)));
    return values(y.handle);
  }

  /// The sum of the past, after appending these.
  float decode(const OwnedDecoding& request, const Floats& more) {
    const std::array<braze_tensor*, 2> inputs = {nullptr, tensor(more)};
    std::array<braze_tensor*, 2> outputs{};
    EXPECT_TRUE(succeeded(braze_decoding_run(request.handle, inputs.data(), 2, outputs.data(), 2)));
    EXPECT_EQ(outputs[0], nullptr);
    tensors_.emplace_back().handle = outputs[1];
    return values(outputs[1]).at(0);
  }

 private:
  std::deque<OwnedTensor> tensors_;
};

TEST_P(CPrograms, RunOnTheStreamThatTheyAreGiven) {
  OwnedProgram program;
  load(twice, program);
  Owned<braze_stream, braze_stream_release> stream;
  ASSERT_TRUE(succeeded(braze_stream_create(c_device(), &stream.handle)));

  braze_tensor* x = tensor({1, 2});
  OwnedTensor y;
  ASSERT_TRUE(succeeded(braze_program_run_on(program.handle, stream.handle, &x, 1, &y.handle, 1)));
  EXPECT_EQ(y.handle->value.stream(), stream.handle->value);
  EXPECT_NE(y.handle->value.stream(), x->value.stream());
  EXPECT_EQ(values(y.handle), (Floats{2, 4}));

  const braze_tensor* const supplied = y.handle;
  x = tensor({3, 4});
  ASSERT_TRUE(succeeded(braze_program_run_on(program.handle, nullptr, &x, 1, &y.handle, 1)));
  EXPECT_EQ(y.handle, supplied);
  EXPECT_EQ(values(y.handle), (Floats{6, 8}));
}

TEST_P(CPrograms, RefuseListsThatDoNotMatchTheirPorts) {
  OwnedProgram program;
  load(twice, program);
  braze_tensor* x = tensor({1});
  braze_tensor* none = nullptr;
  EXPECT_TRUE(refused(braze_program_run(program.handle, &none, 1, &none, 1), BRAZE_INVALID_ARGUMENT,
                      "input 'x' is missing"));
  EXPECT_TRUE(refused(braze_program_run(program.handle, &x, 1, &none, 0), BRAZE_INVALID_ARGUMENT,
                      "has 1 outputs, but was given 0"));
  EXPECT_TRUE(refused(braze_program_run(program.handle, &x, 1, nullptr, 1), BRAZE_INVALID_ARGUMENT,
                      "NULL"));
  EXPECT_EQ(none, nullptr);
}

TEST_P(CPrograms, HaveOnlyTheOutputsThatAreSelected) {
  OwnedProgram whole;
  load("dim n input x: f32[n] output y = x * 2 output z = x * 3", whole);
  EXPECT_TRUE(succeeded(braze_program_set_threads(whole.handle, 1)));
  EXPECT_TRUE(refused(braze_program_set_threads(whole.handle, -1), BRAZE_INVALID_ARGUMENT, "-1"));

  OwnedProgram part;
  const char* const name = "z";
  ASSERT_TRUE(succeeded(braze_program_select(whole.handle, &name, 1, nullptr, 0, &part.handle)));
  EXPECT_EQ(run(part, tensor({1, 2})), (Floats{3, 6}));

  braze_metadata metadata;
  ASSERT_TRUE(succeeded(braze_program_get_metadata(part.handle, &metadata)));
  ASSERT_EQ(metadata.output_count, 1);
  EXPECT_STREQ(metadata.outputs[0].name, "z");
  EXPECT_STREQ(metadata.inputs[0].shape[0], "n");
}

TEST_P(CPrograms, WaitForNoCompilerOnceWarm) {
  OwnedProgram program;
  load(twice, program);
  const braze_dim range = {"n", 1, 40};
  ASSERT_TRUE(succeeded(braze_program_warm_up(program.handle, &range, 1)));

  const Stats before = stats();
  EXPECT_EQ(run(program, tensor(Floats(33, 1))), Floats(33, 2));
  EXPECT_EQ(stats().compiles + stats().cache_hits, before.compiles + before.cache_hits);
  EXPECT_TRUE(refused(braze_program_warm_up(program.handle, nullptr, 0), BRAZE_INVALID_ARGUMENT,
                      "'n' needs a range"));
}

TEST_P(CPrograms, MultiplyInThePrecisionThatTheyAreLoadedWith) {
  const TemporaryCache folder;
  const std::string text = graph(product);
  const std::string path = folder.write("product.braze", text);
  OwnedProgram exact;
  OwnedProgram in_f16;
  OwnedProgram in_bf16;
  load(product, exact);
  ASSERT_TRUE(succeeded(
      braze_program_load_narrow(c_device(), path.c_str(), nullptr, BRAZE_F16, &in_f16.handle)));
  ASSERT_TRUE(succeeded(braze_program_load_narrow_from_memory(
      c_device(), text.data(), text.size(), nullptr, BRAZE_BF16, &in_bf16.handle)));

  // 4101 takes 13 bits, of which f16 keeps 11 and bf16 keeps 8.
  braze_tensor* x = tensor({64, 2, 1, 0, 0, 0, 0, 0}, 2);
  EXPECT_EQ(run(exact, x), Floats{4101});
  EXPECT_EQ(run(in_f16, x), Floats{4100});
  EXPECT_EQ(run(in_bf16, x), Floats{4096});

  braze_program* none = nullptr;
  EXPECT_TRUE(refused(braze_program_load_narrow(c_device(), path.c_str(), nullptr, BRAZE_I8, &none),
                      BRAZE_INVALID_ARGUMENT, "f16 or bf16, not i8"));
  EXPECT_TRUE(refused(braze_program_load_narrow(c_device(), path.c_str(), nullptr, 77, &none),
                      BRAZE_INVALID_ARGUMENT, "77"));
}

TEST_P(CPrograms, TakeTheServingOptions) {
  ASSERT_TRUE(succeeded(braze_serving_configure(1, 16)));
  EXPECT_EQ(options().replay, true);

  OwnedProgram program;
  load("dim n input x: f32[1, n] output y = matmul(exp(x), x, b_transposed)", program);
  braze_tensor* x = tensor(Floats(1000), 2);
  braze_tensor* y = nullptr;
  EXPECT_TRUE(
      refused(braze_program_run(program.handle, &x, 1, &y, 1), BRAZE_OUT_OF_MEMORY, "limit is 16"));
}

TEST_P(CPrograms, ADecodingAppendsIsCutBackAndOutlivesItsProgram) {
  OwnedDecoding request;
  {
    OwnedProgram program;
    load(decoder, program);
    ASSERT_TRUE(succeeded(braze_decoding_create(program.handle, 4, 1, &request.handle)));
  }
  EXPECT_EQ(decode(request, {1, 2}), 3);
  EXPECT_EQ(decode(request, {4}), 7);
  ASSERT_TRUE(succeeded(braze_decoding_truncate(request.handle, 1)));
  EXPECT_EQ(decode(request, {8, 16}), 25);

  std::int64_t length = 0;
  EXPECT_TRUE(succeeded(braze_decoding_get_length(request.handle, &length)));
  EXPECT_EQ(length, 3);
}

TEST_P(CPrograms, ADecodingRefusesWhatDoesNotFitAndGoesOn) {
  OwnedProgram program;
  OwnedProgram plain;
  OwnedDecoding request;
  load(decoder, program);
  load(twice, plain);
  EXPECT_TRUE(refused(braze_decoding_create(plain.handle, 2, 1, &request.handle), BRAZE_UNSUPPORTED,
                      "Concat"));
  ASSERT_TRUE(succeeded(braze_decoding_create(program.handle, 2, 1, &request.handle)));

  using Pair = std::array<braze_tensor*, 2>;
  const auto refuses = [&](Pair inputs, Pair outputs, const char* cause) {
    return refused(braze_decoding_run(request.handle, inputs.data(), 2, outputs.data(), 2),
                   BRAZE_INVALID_ARGUMENT, cause);
  };
  braze_tensor* one = tensor({1});
  EXPECT_TRUE(refuses({nullptr, tensor({1, 2, 3})}, {}, "capacity"));
  EXPECT_TRUE(refuses({one, one}, {}, "no input 'past'"));
  EXPECT_TRUE(refuses({}, {}, "input 'x' is missing"));
  EXPECT_TRUE(refuses({nullptr, one}, {nullptr, one}, "'total' is not NULL"));
  EXPECT_TRUE(refused(braze_decoding_truncate(request.handle, 1), BRAZE_INVALID_ARGUMENT, "cut"));
  EXPECT_TRUE(refused(braze_decoding_truncate(nullptr, 0), BRAZE_INVALID_ARGUMENT, "NULL"));
  EXPECT_EQ(decode(request, {5, 6}), 11);
}

TEST_P(CPrograms, AGenerationGoesOnUntilItsVisitorDeclines) {
  // The likeliest token is the sum of all so far.
  constexpr const char* summing = R"(
    dim p, n
    input past: i64[1, p]
    input input_ids: i64[1, n]
    input tokens: f32[16]
    output present = concatenate([past, input_ids], 1)
    output logits = -abs(tokens - cast(sum(present, 1, keep_dims), f32)))";
  OwnedProgram program;
  OwnedDecoding request;
  load(summing, program);
  ASSERT_TRUE(succeeded(braze_decoding_create(program.handle, 8, 1, &request.handle)));

  OwnedTensor prompt;
  const std::array<std::int64_t, 2> shape = {1, 2};
  const std::array<std::int64_t, 2> ids = {1, 2};
  ASSERT_TRUE(succeeded(braze_tensor_create(c_device(), nullptr, BRAZE_I64, 2, shape.data(),
                                            ids.data(), &prompt.handle)));
  Floats tokens(16);
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::array<braze_tensor*, 3> inputs = {nullptr, prompt.handle, tensor(tokens)};

  using Ids = std::vector<std::int64_t>;
  Ids seen;
  const auto visit = [](const std::int64_t* next, std::size_t /*count*/, void* user) {
    return static_cast<Ids*>(user)->emplace_back(*next) < 12 ? 1 : 0;
  };
  braze_generation_options settings{};
  settings.max_tokens = 6;
  ASSERT_TRUE(succeeded(
      braze_decoding_generate(request.handle, inputs.data(), 3, &settings, visit, &seen)));
  EXPECT_EQ(seen, (Ids{3, 6, 12}));
  EXPECT_TRUE(
      refused(braze_decoding_generate(request.handle, inputs.data(), 3, nullptr, visit, &seen),
              BRAZE_INVALID_ARGUMENT, "NULL"));
}

INSTANTIATE_TEST_SUITE_P(On, CPrograms, OnDevice::backends(), OnDevice::name);

}  // namespace
}  // namespace braze::testing
