// The shapes of tile that each type of operand has.
#include <array>

#include "schedule/warpgroup/shape.h"

namespace braze::schedule {
namespace {

using enum TileShape::Work;

constexpr TileShape transposed(TileShape shape) {
  shape.is_transposed = true;
  return shape;
}

constexpr TileShape clustered(int blocks, TileShape shape) {
  shape.cluster = blocks;
  return shape;
}

constexpr TileShape sliding(TileShape shape) {
  shape.slides = true;
  return shape;
}

/// Of some thirty, those that added most to the others over benchmarks/matmul_shapes.py.
constexpr auto shapes = std::to_array<TileShape>({
    // For convolutions of few filters.
    sliding({ping_pong, 256, 32}),
    sliding({ping_pong, 256, 64}),
    sliding({ping_pong, 128, 64}),
    // For consumers that need rows wider than a tile. Only another team can hide their epilogue.
    clustered(2, {ping_pong, 128, 192}),
    clustered(2, {ping_pong, 64, 256}),
    clustered(4, {ping_pong, 128, 192}),
    clustered(4, {ping_pong, 64, 256}),

    transposed({split, 16, 64, 1, 256}),
    transposed({together, 16, 64, 1, 256}),
    {split, 128, 128, 2},
    {split, 64, 128},
    {together, 128, 256, 2},
    {together, 128, 224, 2},
    {together, 128, 96, 2},
    {together, 64, 32, 1, 256},
    {together, 64, 64, 1, 256},
    {ping_pong, 256, 64},
    {ping_pong, 128, 64},
    {ping_pong, 64, 64},
    {ping_pong, 64, 192},
    {ping_pong, 64, 256},
    {ping_pong, 192, 128},
    {ping_pong, 128, 160},
    {ping_pong, 128, 192},
    {ping_pong, 128, 128},
    {ping_pong, 64, 128},
});

/// For 8-bit floats, whose sums take twice the registers. A warpgroup stops after each step to add
/// them up, and the tensor cores are kept busy by another that has the same tile.
constexpr auto fp8_shapes = std::to_array<TileShape>({
    {split, 128, 128, 2},
    {split, 64, 128},
    {together, 128, 192, 2},
    {together, 128, 128, 2},
    {together, 64, 64},
});

/// For f32, whose three sets of sums leave room for only narrow tiles. While one warpgroup splits
/// its operand, the others keep the tensor cores busy. Few rows are split ahead, and not the
/// weights.
constexpr auto tf32_shapes = std::to_array<TileShape>({
    transposed({split, 32, 64}),
    transposed({split, 64, 128, 2}),
    transposed({split, 96, 128, 2}),
    transposed({together, 32, 64}),
    transposed({together, 64, 64}),
    transposed({together, 64, 128, 2}),
    transposed({together, 96, 128, 2}),
    {split, 128, 96, 2},
    {together, 128, 128, 2, 64},
    {together, 128, 96, 2},
    {together, 128, 64, 2},
    {together, 64, 64},
});

}  // namespace

std::span<const TileShape> shapes_for(DType type) {
  if (type == f32) {
    return tf32_shapes;
  }
  return is_fp8(type) ? std::span<const TileShape>(fp8_shapes) : shapes;
}

}  // namespace braze::schedule
