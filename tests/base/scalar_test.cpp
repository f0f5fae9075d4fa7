#include "base/scalar.h"

#include <gtest/gtest.h>

#include <cmath>

namespace braze {
namespace {

TEST(Scalar, Every16BitFloatSurvivesDoubleAndText) {
  for (const DType type : {f16, bf16}) {
    for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
      const Scalar scalar = Scalar::load(type, &bits);
      if (!std::isnan(scalar.as_double())) {
        ASSERT_EQ(Scalar::from_double(type, scalar.as_double()).bits(), bits);
        ASSERT_EQ(Scalar::parse(type, to_string(scalar))->bits(), bits);
      }
    }
  }
}

TEST(Scalar, RoundsToNearestEvenOnce) {
  EXPECT_EQ(Scalar::from_double(f16, 1).bits(), 0x3c00);
  EXPECT_EQ(Scalar::from_double(bf16, 1).bits(), 0x3f80);
  EXPECT_EQ(Scalar::from_double(f16, 2049).as_double(), 2048);
  EXPECT_EQ(Scalar::from_double(f16, 2049 + 1e-9).as_double(), 2050);
  EXPECT_EQ(Scalar::from_double(f16, 65519).as_double(), 65504);
  EXPECT_EQ(Scalar::from_double(f16, 65520).as_double(), INFINITY);
  EXPECT_EQ(Scalar::from_double(f16, 0x1p-25).as_double(), 0);
}

TEST(Scalar, LongIntegersRoundOnce) {
  for (const auto& [type, digits] : {std::pair{bf16, 8}, {f32, 24}, {f64, 53}}) {
    for (int top = digits + 1; top < 64; ++top) {
      const std::uint64_t step = std::uint64_t{1} << (top + 1 - digits);
      for (const std::uint64_t odd : {0, 1}) {
        const std::uint64_t below = (std::uint64_t{1} << top) + odd * step;
        for (const int off : {-1, 0, 1}) {
          const std::uint64_t x = below + step / 2 + off;
          const double y = off > 0 || (off == 0 && odd == 1) ? below + step : below;
          ASSERT_EQ(Scalar::load(u64, &x).cast(type).as_double(), y) << x;
          if (top < 63) {
            ASSERT_EQ(Scalar::from_integer(type, x).as_double(), y) << x;
            ASSERT_EQ(Scalar::from_integer(type, -x).as_double(), -y) << x;
          }
        }
      }
    }
  }
}

TEST(Scalar, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(Scalar::from_double(i8, 1e9).as_integer(), 127);
  EXPECT_EQ(Scalar::from_double(u8, -3).as_integer(), 0);
  EXPECT_EQ(Scalar::from_double(i64, -1e30).as_integer(), INT64_MIN);
  EXPECT_EQ(Scalar::from_double(i32, NAN).as_integer(), 0);
  EXPECT_EQ(Scalar::from_integer(i8, 200).as_integer(), -56);
  EXPECT_EQ(to_string(Scalar::from_integer(u64, -1)), "18446744073709551615");
  EXPECT_FALSE(Scalar::parse(i8, "200"));
}

}  // namespace
}  // namespace braze
