#include "loops/text.h"

#include <gtest/gtest.h>

#include "kernel_text.h"
#include "loops/verify.h"
#include "loops/walk.h"

namespace braze::loops {
namespace {

using testing::kernel;

const char* const everything = R"(kernel_ir 2
kernel everything
  size "rows of x" in [1, 4096] multiple_of 8
  arguments {
    p0 in [1, inf]: i32 = 2*"rows of x"
    p1: i64 = 4611686018427387904 / "rows of x" + 1
  }
  global x: bf16 uncached
  global positions: i32
  condition "rows of x" <= 64
  blocks "rows of x"
  threads 64
  resident_blocks 2
  index_type i32
  shared_bytes 48
{
  shared tile: f32[8] at 16
  local kept: bf16[min(p0, 16)]
  index first = 8*$thread
  index back in [-inf, 5] = -p0
  quotient row = first by p1
  prefetch positions[row + 16]
  let v0: i32 = load positions[row]
  checked at = v0 below p0
  for i multiple_of 8 = first to p0 step 512 unroll 4 {
    let v1: bf16x8 = load x[i] when 0 <= at count p0
    let v2: f32x8 = cast(v1)
    let v3: f32 = fold(max, v2)
    let v4: f32 = shuffle(v3, 16)
    let v5: f32 = lane(v2, 7)
    let v6: f32x2 = pack(v4, v5)
    let v7: f32x2 = literal -inf
    let v8: boolx2 = from_index i step -1
    let v9: f32x2 = select(v8, v6, v7)
    let v10: f32 = approximate exp(v3)
    if $thread == 0 {
      store tile[0] = v9
    } else {
      store kept[0] when i <= 3 count 2 = v1
    }
  }
  barrier
}
)";

TEST(KernelText, PrintsWhatItParsed) {
  EXPECT_EQ(to_string(parse_kernel(everything)), everything);
}

TEST(KernelText, ReadsCommentsCarriageReturnsAndAByteOrderMark) {
  std::string text = "\xef\xbb\xbf# A comment.\r\n";
  for (const char c : std::string(everything)) {
    text += c == '\n' ? " # more\r\n" : std::string(1, c);
  }
  EXPECT_EQ(to_string(parse_kernel(text)), everything);
}

TEST(KernelText, TellsBuffersOfOneNameApart) {
  Kernel twins = kernel("global a: u8 global b: u8 { let v: u8 = load a[0] store b[0] = v }");
  twins.buffers[1].name = "a";
  EXPECT_EQ(access_of(parse_kernel(to_string(twins)).body[1])->buffer, 1);
}

TEST(KernelText, RefusesEveryTextThatIsCutShort) {
  const std::string text = everything;
  for (std::size_t length = 0; length + 1 < text.size(); length += 7) {
    EXPECT_THROW(parse_kernel(text.substr(0, length)), Error) << length;
  }
}

TEST(KernelText, NamesThePlaceAndTheCause) {
  EXPECT_REFUSED(parse_kernel("kernel_ir 3 kernel k {}"), "version 3");
  EXPECT_REFUSED(parse_kernel("kernel_ir 1 kernel k {\n\n store y[0] = v }", "a.kernel"),
                 "a.kernel:3: there is no buffer 'y'");

  const std::pair<const char*, const char*> cases[] = {
      {"{ let a: f32x = literal 1 }", "'f32x' is not a type"},
      {"{ let a: f32 = literal 1 let a: f32 = neg(a) }", "'a' is already defined"},
      {"{ let a: f32 = literal 1 let b: f32 = cube(a) }", "no operation 'cube'"},
      {"{ if 1 { let a: f32 = literal 1 } let b: f32 = neg(a) }", "no value 'a'"},
      {"{ for i = 0 to 4 {} index after = i }", "'i'"},
      {"size n in [5, 2] {}", "is empty"},
      {"threads 99999999999 {}", "out of range"},
      {"{} {}", "the end of the text"},
  };
  for (const auto& [text, message] : cases) {
    EXPECT_REFUSED(kernel(text), message);
  }
}

TEST(KernelText, LimitsNesting) {
  const auto nest = [](int depth) {
    std::string text;
    for (int i = 1; i < depth; ++i) {
      text += "{ if 1 ";
    }
    return text + "{" + std::string(depth, '}');
  };
  EXPECT_NO_THROW(kernel(nest(max_nesting)));
  EXPECT_REFUSED(kernel(nest(100000)), "nested more than 64 deep");
}

TEST(Verify, RefusesWhatNoEmitterCouldTake) {
  const std::pair<const char*, const char*> cases[] = {
      {"let b: f32x3 = literal 1", "power of two"},
      {"let b: f32x4 = add(a, one)", "operand 0 is f32x4, not f32"},
      {"let b: f32x4 = less(a, a)", "the result is boolx4, not f32x4"},
      {"let b: f32x4 = add(a)", "add takes 2 operands"},
      {"let b: f32x4 = bit_and(a, a)", "bit_and is not defined on f32"},
      {"let b: f32x4 = select(a, a, a)", "operand 0 is f32x4, not boolx4"},
      {"let b: f16x4 = cast(a) let c: f16x4 = add(b, b)", "f16 can only be moved and cast"},
      {"let b: f64x2 = cast(a)", "the result is f64x4"},
      {"let b: f32x4 = pack(one, one)", "2 operands cannot fill 4 lanes"},
      {"let b: f32 = lane(a, 4)", "has no lane 4"},
      {"let b: f32 = fold(sub, a)", "sub does not reduce"},
      {"let b: f32x4 = shuffle(a, 1)", "only a scalar"},
      {"let b: f32x4 = vote(a)", "only one boolean"},
      {"if n < 4 { let b: f32 = peer(one, 0) }", "outside all loops and branches"},
      {"let b: f32 = from_index n", "an integer or a bool"},
      {"let b: i32 = load x[0]", "x holds f32, not i32, in `let v2: i32 = load x[0]`"},
      {"store x[0] when n = a", "n is not a condition"},
      {"checked i = one below n", "one integer"},
      {"for i = 0 to n step 0 {}", "step is not positive"},
      {"if $thread < 4 { barrier }", "not every thread"},
      {"index t = $thread / 2 if t < n {} else { for i = 0 to n { barrier } }", "not every thread"},
      {"for i = $thread to n step 32 { barrier }", "not every thread"},
  };
  const std::string start =
      "size n global x: f32 threads 32 { let a: f32x4 = load x[0] let one: f32 = literal 1 ";
  for (const auto& [text, message] : cases) {
    EXPECT_REFUSED(kernel(start + text + "}"), message);
  }
  EXPECT_NO_THROW(kernel(start + "for i = $block to n step $blocks { if i < 3 { barrier } } }"));
  EXPECT_REFUSED(kernel("threads 0 {}"), "from 1 to 1024 threads");
  EXPECT_REFUSED(kernel("global \"x); evil(\": f32 {}"), "not an identifier");
}

TEST(Verify, RefusesWhatIsOutOfScope) {
  const Kernel good =
      kernel("{ local t: u8[4] index i = $block % 4 let a: u8 = literal 1 store t[i] = a }");
  const char* const messages[] = {"buffer is not in scope", "index i is not in scope",
                                  "operand is not in scope"};
  for (int i = 0; i < 3; ++i) {
    Kernel bad = good;
    bad.body[i] = {Branch{1, {good.body[i]}}};
    EXPECT_REFUSED(verify(bad), messages[i]);
  }
}

}  // namespace
}  // namespace braze::loops
