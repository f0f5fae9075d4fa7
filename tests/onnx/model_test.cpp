#include <algorithm>
#include <numeric>

#include "graph/control_flow.h"
#include "graph/shape.h"
#include "graph/text/text.h"
#include "onnx/model_writer.h"
#include "reference/reference.h"
#include "support/errors.h"

namespace braze::onnx {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Sizes;
using testing::fails_with;
using Numbers = std::vector<double>;

/// 1, 2, 3 and so on.
Array counting(const Sizes& shape) {
  Numbers values(reference::element_count(shape));
  std::iota(values.begin(), values.end(), 1);
  return Array::from_doubles(f32, shape, values);
}

Array run(const ModelWriter& writer, const Arrays& inputs) {
  const Model model = writer.model();
  const graph::Sample sample = reference::bind_sizes(model.signature().inputs, inputs);
  return reference::run(model.import(&sample).value(), inputs).begin()->second;
}

Model parse(const std::string& bytes) {
  return Model::from_bytes(SharedBytes::own(bytes), "test");
}

TEST(Onnx, ShapeArithmeticLeavesOnlyAView) {
  ModelWriter w;
  const std::string x = w.input("x", {"batch", "length", 12});
  const auto size = [&](int axis) {
    return w.node("Gather", {w.node("Shape", {x}), w.integers({axis})});
  };
  const std::string width = w.node("Div", {size(-1), w.integers({3})});
  w.node("Reshape",
         {x, w.node("Concat", {size(0), size(1), w.integers({-1}), width}, {{"axis", 0}})});

  const graph::Graph graph = w.model().import(nullptr).value();
  ASSERT_EQ(graph.nodes.size(), 2) << to_text(graph);
  EXPECT_EQ(graph::shape_text(graph.nodes[1].shape), "[batch, length, 3, 4]");
  EXPECT_TRUE(graph.guards.empty()) << to_text(graph);
}

TEST(Onnx, ARangeOfSizesServesEveryLength) {
  ModelWriter w;
  const std::string length = w.node("Size", {w.input("x", {"n"})});
  w.node("Range", {w.integers({0}), w.node("Mul", {length, w.integers({2})}), w.integers({3})});

  const graph::Graph graph = w.model().import(nullptr).value();
  EXPECT_EQ(reference::run(graph, {{"x", counting({4})}}).begin()->second.to_doubles(),
            Numbers({0, 3, 6}));
  EXPECT_EQ(reference::run(graph, {{"x", counting({0})}}).begin()->second.to_doubles(), Numbers());
}

TEST(Onnx, ReshapeCopiesASizeOfZeroUnlessZeroIsAllowed) {
  ModelWriter copies;
  copies.node("Reshape", {copies.input("x", {"m", "n"}), copies.integers({0, 3})});
  EXPECT_EQ(run(copies, {{"x", counting({2, 3})}}).shape, Sizes({2, 3}));

  ModelWriter allows;
  allows.node("Reshape", {allows.input("x", {"m", "n"}), allows.integers({0, 2})},
              {{"allowzero", 1}});
  EXPECT_EQ(run(allows, {{"x", counting({2, 0})}}).shape, Sizes({0, 2}));
}

TEST(Onnx, AShapeMayComeWithTheCall) {
  ModelWriter w;
  w.node("Reshape", {w.input("x", {2, 6}), w.input("shape", {2}, ModelWriter::int64_code)});
  const auto reshaped = [&](const Numbers& shape) {
    return run(w, {{"x", counting({2, 6})}, {"shape", Array::from_doubles(i64, {2}, shape)}}).shape;
  };

  EXPECT_EQ(reshaped({3, 4}), Sizes({3, 4}));
  EXPECT_EQ(reshaped({-1, 1}), Sizes({12, 1}));
  EXPECT_EQ(reshaped({0, -1}), Sizes({2, 6}));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument,
                         "(Reshape): reshape: cannot reshape [2, 6] to [5, 2]",
                         [&] { reshaped({5, 2}); }));
}

/// The specification's rule, on 1 to `size`.
Numbers sliced(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step) {
  Numbers values;
  if (size > 0) {
    const std::int64_t low = step > 0 ? 0 : -1;
    start = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size + low);
    end = std::clamp(end < 0 ? end + size : end, low, size + low);
    for (std::int64_t i = start; step > 0 ? i < end : i > end; i += step) {
      values.push_back(static_cast<double>(i + 1));
    }
  }
  return values;
}

TEST(Onnx, SliceClampsEveryStartAndEnd) {
  const std::int64_t places[] = {INT64_MIN, -4, -1, 0, 2, INT32_MAX, INT64_MAX};
  for (const std::int64_t start : places) {
    for (const std::int64_t end : places) {
      for (const std::int64_t step : {1, 2, -1, -3}) {
        ModelWriter w;
        w.node("Slice", {w.input("x", {"n"}), w.integers({start}), w.integers({end}), "",
                         w.integers({step})});
        for (const std::int64_t size : {0, 1, 5}) {
          EXPECT_EQ(run(w, {{"x", counting({size})}}).to_doubles(), sliced(size, start, end, step))
              << start << ":" << end << ":" << step << " of " << size;
        }
      }
    }
  }
}

TEST(Onnx, GatherCountsNegativeIndicesFromTheEnd) {
  ModelWriter w;
  w.node("Gather", {w.input("x", {"n"}), w.integers({-1, -3, 0})});
  EXPECT_EQ(run(w, {{"x", counting({5})}}).to_doubles(), Numbers({5, 3, 1}));
  EXPECT_THROW(run(w, {{"x", counting({2})}}), Error);
}

TEST(Onnx, SizesOfOneNameNeedNotBeEqual) {
  ModelWriter w;
  w.node("Add", {w.input("x", {"n"}), w.input("y", {"n"})});
  EXPECT_EQ(run(w, {{"x", counting({1})}, {"y", counting({3})}}).to_doubles(), Numbers({2, 3, 4}));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "cannot broadcast [2] with [3]",
                         [&] { run(w, {{"x", counting({2})}, {"y", counting({3})}}); }));
}

TEST(Onnx, NamesOfSizesBecomeDifferentIdentifiers) {
  ModelWriter w;
  w.node("Relu", {w.input("x", {"past + 1", "past_+_1", "2*/n", ""})});
  EXPECT_EQ(graph::shape_text(w.model().signature().inputs[0].shape),
            "[past___1, past___1_2, _2__n, x_3]");
}

TEST(Onnx, ASizeThatPassesThroughAFloatNeedsNoCall) {
  ModelWriter w;
  const std::string size =
      w.node("Cast", {w.node("Shape", {w.input("x", {"n"})})}, {{"to", ModelWriter::float_code}});
  w.node("ConstantOfShape",
         {w.node("Cast", {w.node("Sqrt", {size})}, {{"to", ModelWriter::int64_code}})});

  EXPECT_TRUE(w.model().import(nullptr));
  EXPECT_EQ(run(w, {{"x", counting({10})}}).shape, Sizes({3}));
}

TEST(Onnx, ListsEveryOperatorThatItLacks) {
  ModelWriter w;
  w.node("ImageDecoder", {w.node("TfIdfVectorizer", {w.node("Relu", {w.input("x", {2})})})});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "not supported: ImageDecoder, TfIdfVectorizer",
                         [&] { w.model(); }));
}

TEST(Onnx, AFileCannotNameAPartOfAnOperator) {
  ModelWriter w;
  w.node("NonZero mask", {w.input("x", {2})});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "supported: NonZero mask", [&] { w.model(); }));
}

TEST(Onnx, ScansOfSizesAreComputed) {
  ModelWriter w;
  const std::string sizes = w.node("Shape", {w.input("x", {"m", "n"})});
  w.node("ConstantOfShape", {w.node("CumSum", {sizes, w.integers({0})})});
  EXPECT_EQ(run(w, {{"x", counting({2, 3})}}).shape, Sizes({2, 5}));
}

TEST(Onnx, OnlyDataThatDecidesASizeIsReadInMidCall) {
  ModelWriter sizes;
  const std::string x = sizes.input("x", {"n"});
  sizes.node("Expand", {x, sizes.node("Shape", {sizes.node("Relu", {x})})});
  EXPECT_FALSE(has_control_flow(sizes.model().import(nullptr).value()));

  ModelWriter data;
  const std::string lengths = data.input("lengths", {"n"}, ModelWriter::int64_code);
  data.node("ConstantOfShape", {data.node("ReduceMax", {lengths})});
  EXPECT_TRUE(has_control_flow(data.model().import(nullptr).value()));
  EXPECT_EQ(run(data, {{"lengths", Array::from_doubles(i64, {3}, {2, 5, 1})}}).shape, Sizes({5}));
}

TEST(Onnx, RefusesAnOpsetFromTheFuture) {
  ModelWriter w;
  w.node("Relu", {w.input("x", {2})});
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "opset 99", [&] { parse(w.bytes(99)); }));
}

TEST(Onnx, AFileCutAnywhereIsAnError) {
  ModelWriter w;
  w.node("Reshape", {w.input("x", {"n", 4}), w.integers({-1})});
  const std::string bytes = w.bytes();
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "cannot load 'test': it is cut short",
                           [&] { parse(bytes.substr(0, size)); }));
  }
}

TEST(Onnx, SaysWhatAForeignFileIs) {
  const std::pair<const char*, const char*> files[] = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
      {"PK\x03\x04", "zip archive"},
      {"<!DOCTYPE html>", "HTML"},
      {"plain words", "not an ONNX model"},
  };
  for (const auto& file : files) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, file.second, [&] { parse(file.first); }));
  }
}

TEST(Onnx, SizesCannotGrowWithoutLimit) {
  ModelWriter squares;
  std::string size = squares.node("Shape", {squares.input("x", {"n"})});
  for (int i = 0; i < 60; ++i) {
    size = squares.node("Mul", {size, size});
  }
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "more than 64 factors",
                         [&] { squares.model().import(nullptr); }));

  // Written out, this doubles with each step. Past the limit it is left to a kernel.
  ModelWriter doubles;
  size = doubles.node("Shape", {doubles.input("x", {"n"})});
  for (int i = 0; i < 60; ++i) {
    size = doubles.node("Max", {doubles.node("Div", {size, doubles.integers({2})}),
                                doubles.node("Mod", {size, doubles.integers({7 + i})})});
  }
  EXPECT_EQ(run(doubles, {{"x", counting({5})}}).to_doubles(), Numbers({5}));
}

TEST(Onnx, ALongChainNeedsNoDeepStack) {
  ModelWriter w;
  std::string x = w.input("x", {"n"});
  for (int i = 0; i < 20'000; ++i) {
    x = w.node("Neg", {x});
  }
  EXPECT_EQ(run(w, {{"x", counting({2})}}).to_doubles(), Numbers({1, 2}));
}

TEST(Onnx, AQuantisedMatmulOfAScalarIsAnError) {
  constexpr int uint8_code = 2;
  ModelWriter w;
  const std::string scalar = w.input("x", {}, uint8_code);
  w.node("MatMulInteger", {scalar, scalar, w.input("zero", {1}, uint8_code)});
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "cannot multiply",
                         [&] { w.model().import(nullptr); }));
}

TEST(Onnx, ASizeThatOverflowsIsAnError) {
  ModelWriter w;
  w.node("ConstantOfShape", {w.integers({INT64_MAX / 2, 3})});
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "too many elements",
                         [&] { w.model().import(nullptr); }));
}

}  // namespace
}  // namespace braze::onnx
