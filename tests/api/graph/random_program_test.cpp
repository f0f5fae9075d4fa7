// BRAZE_TEST_SEEDS=FIRST:COUNT runs other programs than the usual ones.

#include <sstream>

#include "api/graph/program_fixture.h"
#include "api/graph/program_state.h"
#include "graph/text.h"
#include "support/random_graph.h"

namespace braze::testing {
namespace {

TEST_P(Programs, RandomProgramsMatchTheReference) {
  int first = 0;
  int count = GetParam() == "opencl" ? 12 : 60;
  if (const char* seeds = std::getenv("BRAZE_TEST_SEEDS")) {
    char colon = 0;
    std::istringstream text(seeds);
    ASSERT_TRUE(text >> first >> colon >> count) << seeds;
  }

  for (int seed = first; seed < first + count; ++seed) {
    support::RandomOptions choices{.steps = 4 + seed % 9, .special_values = seed % 4 == 3};
    std::erase_if(choices.types, [&](DType type) { return type == f64 && !target().has_f64; });
    const support::RandomProgram random(seed, choices);

    int call = 0;
    std::string mismatch;
    try {
      const Program program = make_program(random.graph(), device());
      for (const Lay lay : {Lay::dense, Lay::dense, Lay::dense,
                            std::array{Lay::shifted, Lay::scattered, Lay::sliced}[seed % 3]}) {
        const reference::Arrays inputs = random.inputs(call);
        mismatch = support::explain_mismatch(random.graph(), inputs, run(program, inputs, lay));
        if (!mismatch.empty()) {
          break;
        }
        ++call;
      }
    } catch (const Error& error) {
      mismatch = error.what();
    }
    EXPECT_TRUE(mismatch.empty()) << "seed " << seed << ", call " << call << ": " << mismatch
                                  << "\n"
                                  << graph::to_text(random.graph());
  }
}

}  // namespace
}  // namespace braze::testing
