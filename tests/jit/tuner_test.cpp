#include "jit/tuner.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <set>

#include "support/errors.h"

namespace braze::jit {
namespace {

/// Two parameters of five values each. The time is least at choices (3, 1) in blocks of 64x2.
struct Bowl : Trials {
  void prepare(std::span<const Choices> /*variants*/) override {}

  std::vector<Triple> blocks(const Choices& variant) override {
    return variant[0] == 4
               ? std::vector<Triple>()
               : candidate_blocks(device::named_target("sm_90"), {}, {.extents = {4096, 4096, 1}});
  }

  std::optional<double> time(const Candidate& candidate, double /*to_beat*/) override {
    EXPECT_TRUE(timed.insert(candidate).second) << "timed twice";
    const auto& [choices, block] = candidate;
    const double distance = std::abs(choices[0] - 3.0) + std::abs(choices[1] - 1.0) +
                            std::abs(std::log2(block[0] / 64.0)) +
                            std::abs(std::log2(block[1] / 2.0));
    return block[0] == 1024 ? std::nullopt : std::optional(wrong(candidate) ? 0.1 : 1 + distance);
  }

  bool agrees(const Candidate& candidate) override { return !wrong(candidate); }

  std::function<bool(const Candidate&)> wrong = [](const Candidate&) { return false; };
  std::set<Candidate> timed;
};

const Candidate bottom = {{3, 1}, {64, 2, 1}};

TEST(Tuner, FastFindsWhatExhaustiveDoesInAFractionOfTheTrials) {
  Bowl fast;
  Bowl exhaustive;
  EXPECT_EQ(search(Tune::fast, {5, 5}, fast)->candidate, bottom);
  EXPECT_EQ(search(Tune::exhaustive, {5, 5}, exhaustive)->candidate, bottom);
  EXPECT_LT(10 * fast.timed.size(), exhaustive.timed.size());
}

TEST(Tuner, AQuickCandidateThatIsWrongNeitherWinsNorMisleads) {
  for (const Tune mode : {Tune::fast, Tune::exhaustive}) {
    Bowl bowl;
    bowl.wrong = [](const Candidate& candidate) { return candidate.choices[0] == 1; };
    EXPECT_EQ(search(mode, {5, 5}, bowl)->candidate, bottom);

    Bowl hopeless;
    hopeless.wrong = [](const Candidate&) { return true; };
    EXPECT_FALSE(search(mode, {2, 2}, hopeless));
  }
}

TEST(Tuner, RefusesAnExhaustiveSearchThatWouldNeverEnd) {
  Bowl bowl;
  EXPECT_TRUE(testing::fails_with(ErrorKind::invalid_argument, "100 x 100",
                                  [&] { search(Tune::exhaustive, {100, 100}, bowl); }));
}

}  // namespace
}  // namespace braze::jit
