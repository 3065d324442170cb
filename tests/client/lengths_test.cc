#include "client/core/lengths.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/client/made_up_engine.h"

namespace draftd::client::core {
namespace {

using Load = MadeUpEngine::Load;
using testing::ElementsAre;

double Dense(double tokens, double /*real*/) { return 7 * std::hypot(1, tokens / 200); }
double Steep(double tokens, double /*real*/) { return 2 + 2 * tokens; }
double Flat(double tokens, double /*real*/) { return 10 + tokens / 100; }
// A token goes to 8 of 128, and a filler to those of its root.
double Experts(double tokens, double real) {
  return 4.2 + (tokens > 1 ? 0.15 : 0) + 13 * (1 - std::pow(15.0 / 16, real));
}
double ExpertsForFillersToo(double tokens, double /*real*/) { return Experts(tokens, tokens); }

double Speed(const Load& load, int64_t places) {
  return MadeUpEngine(1).Run(load, 3000 / load.requests + 50, places).tokens_a_second;
}

double BestSpeed(const Load& load) {
  double best = Speed(load, 0);
  for (const int64_t tokens : MadeUpEngine::Graphs()) {
    const int64_t places = tokens - load.requests;
    if (places > 0 && places <= int64_t{load.requests} * load.places) {
      best = std::max(best, Speed(load, places));
    }
  }
  return best;
}

TEST(Lengths, ComeCloseToTheBestFixedSizeWhateverSetsThePace) {
  const std::vector<Load> loads = {
      {.gpu = Dense},
      {.requests = 16, .places = 16, .gpu = Dense},
      {.requests = 64, .places = 4, .gpu = Dense},
      {.requests = 64, .places = 4, .gpu = Dense, .host = 12, .noise = 0.1},
      {.requests = 16, .places = 16, .gpu = Experts},
      {.requests = 4, .gpu = Steep},
  };
  for (uint32_t i = 0; i < loads.size(); ++i) {
    MadeUpEngine engine(i);
    engine.Run(loads[i], 300);
    const int steps = 3000 / loads[i].requests + 300;
    EXPECT_GT(engine.Run(loads[i], steps).tokens_a_second, 0.95 * BestSpeed(loads[i])) << i;
  }
}

TEST(Lengths, LoseUnderOnePercentWhereDraftsSeldomPay) {
  const Load chat = {.gpu = ExpertsForFillersToo, .copying = 0.02};
  EXPECT_GT(MadeUpEngine(2).Run(chat, 5000).tokens_a_second, 0.99 * Speed(chat, 0));
}

TEST(Lengths, AskForOnlyLikelyTokensWhereFillersAreCheaper) {
  MadeUpEngine experts(3);
  const Load chat = {.gpu = Experts, .copying = 0.08};
  EXPECT_GT(experts.Run(chat, 3000).tokens_a_second, 1.02 * BestSpeed(chat));
  EXPECT_GT(experts.lengths().draft_cost(), 0.03);
  MadeUpEngine dense(3);
  dense.Run({.gpu = Dense}, 3000);
  EXPECT_LT(dense.lengths().draft_cost(), 0.01);
}

TEST(Lengths, FollowAChangeOfLoadWithinAFewHundredStepsInBothDirections) {
  const std::vector<std::array<Load, 2>> changes = {
      {{{.requests = 4, .gpu = Dense}, {.requests = 128, .places = 4, .gpu = Steep}}},
      {{{.requests = 4, .gpu = Dense}, {.requests = 4, .gpu = Steep}}},
      // A step with no drafts takes as long in both.
      {{{.requests = 4, .gpu = Flat}, {.requests = 4, .gpu = Steep}}},
  };
  for (uint32_t seed = 0; seed < 9; ++seed) {
    const auto& [cheap, dear] = changes[seed % changes.size()];
    MadeUpEngine engine(seed);
    engine.Run(cheap, 1000);
    for (int turn = 0; turn < 2; ++turn) {
      engine.Run(dear, 300);
      EXPECT_LT(engine.Run(dear, 100).places, 0.2 * dear.requests) << seed;
      engine.Run(cheap, 400);
      EXPECT_GT(engine.Run(cheap, 100).places, 6 * cheap.requests) << seed;
    }
  }
}

TEST(Lengths, ALargeBatchDoesNotAskForTokensThatLikelierOnesCrowdOut) {
  MadeUpEngine engine(6);
  engine.Run({.requests = 128, .places = 4, .gpu = Dense}, 200);
  EXPECT_GT(engine.lengths().draft_cost(), 0.03);
}

TEST(Lengths, VerifyMoreWhileTheHostSetsThePace) {
  MadeUpEngine engine(4);
  Load load = {.requests = 128, .places = 4, .gpu = Dense};
  engine.Run(load, 200);
  const double by_gpu = engine.Run(load, 50).places;
  load.host = 20;
  engine.Run(load, 300);
  EXPECT_GT(engine.Run(load, 50).places, 1.8 * by_gpu);
}

TEST(Lengths, AreNotMisledByStepsThatWereHeldUp) {
  Load load = {.requests = 16, .places = 16, .gpu = Dense, .held_up = 0.02};
  MadeUpEngine engine(5);
  engine.Run(load, 600);
  load.held_up = 0;
  EXPECT_GT(engine.Run(load, 60).tokens_a_second, 0.94 * BestSpeed(load));
}

constexpr std::array<uint64_t, 3> kIds = {7, 8, 9};
constexpr std::array<int32_t, 3> kPlaces = {4, 4, 4};
constexpr Lengths::Step kStep = {kPlaces, 15, 0, false, false};

// It has been told of the drafts, and that a step takes `base` and `each` for a draft token.
void Teach(Lengths& lengths, std::span<const float> chances, double base, double each) {
  lengths.Note(kIds, chances);
  for (int32_t i = 0; i < 2000; ++i) {
    const std::array<int32_t, 3> places = {i % 5, i / 5 % 5, i / 25 % 5};
    const int32_t total = places[0] + places[1] + places[2];
    lengths.Learn({places, 3 + total, 0, false, false}, base + each * total);
  }
}

TEST(Lengths, NoOtherLengthsGiveManyMoreTokensASecond) {
  std::mt19937 random(1);
  for (int round = 0; round < 24; ++round) {
    std::array<float, 12> chances = {};
    for (float& chance : chances) chance = std::uniform_real_distribution(0.1F, 1.0F)(random);
    const double each = std::array{0.005, 0.03, 0.1}[round % 3];
    const auto speed = [&](std::span<const int32_t> lengths) {
      double tokens = 3;
      for (size_t request = 0; request < 3; ++request) {
        double path = 1;
        for (int32_t i = 0; i < lengths[request]; ++i) tokens += path *= chances[4 * request + i];
      }
      return tokens / (1 + each * std::reduce(lengths.begin(), lengths.end()));
    };
    double best = 0;
    double best_even = 0;
    for (int32_t i = 0; i < 125; ++i) {
      best = std::max(best, speed(std::array{i % 5, i / 5 % 5, i / 25}));
      best_even = std::max(best_even, speed(std::array{i % 5, i % 5, i % 5}));
    }
    Lengths lengths({4, {}, {}});
    Teach(lengths, chances, 1, each);
    const int32_t even = lengths.ChooseEven(kStep, std::array{0, 1, 2, 3, 4});
    EXPECT_GT(speed(std::array{even, even, even}), 0.97 * best_even) << round;
    // One of them may be a trial of no drafts.
    EXPECT_GT(
        std::max(speed(lengths.ChooseEach(kStep, kIds)), speed(lengths.ChooseEach(kStep, kIds))),
        0.97 * best)
        << round;
  }
}

constexpr std::array<float, 12> kChances = {0.9, 0.9, 0, 0, 0.5, 0.5, 0.5, 0.5, 0, 0, 0, 0};

TEST(Lengths, LearnALeapInCostThatIsFarBeyondTheirFirstGuess) {
  Lengths lengths({4, {}, {}});
  lengths.Note(kIds, kChances);
  int with_drafts = 0;
  for (int step = 0; step < 1500; ++step) {
    const std::vector<int32_t> chosen = lengths.ChooseEach(kStep, kIds);
    const int32_t total = std::reduce(chosen.begin(), chosen.end());
    lengths.Learn({chosen, 3 + total, 0, false, false}, total > 0 ? 5 : 1);
    with_drafts += step >= 1000 && total > 0 ? 1 : 0;
  }
  EXPECT_LT(with_drafts, 10);
}

TEST(Lengths, AHeadMakesOnlyThePassesThatPay) {
  struct Case {
    double milliseconds;
    double right;
    double best;
  };
  for (const auto [milliseconds, right, best] : {Case{0.1, 0.8, 6}, {1, 0.55, 3}, {2, 0.3, 1}}) {
    for (const int32_t requests : {1, 16}) {
      SCOPED_TRACE(testing::Message() << milliseconds << " ms for " << requests);
      const MadeUpEngine::Load load = {
          .requests = requests,
          .gpu = [](double padded, double) { return 12 + padded / 100; },
          .head_pass = milliseconds,
          .head_right = right};
      MadeUpEngine engine(1, {1, 3, 6});
      engine.Run(load, 4000);
      const MadeUpEngine::Result result = engine.Run(load, 4000);
      const double fixed =
          MadeUpEngine(1, {static_cast<int32_t>(best)}).Run(load, 8000).tokens_a_second;
      EXPECT_GT(result.tokens_a_second, 0.97 * fixed);
      EXPECT_NEAR(result.head_passes, best, 1);
    }
  }
}

TEST(Lengths, AHeadThatHasBecomeUsefulGetsItsPassesBack) {
  MadeUpEngine::Load load = {.requests = 4,
                             .gpu = [](double padded, double) { return 8 + padded / 100; },
                             .head_pass = 0.2};
  MadeUpEngine engine(2, {0, 8});
  engine.Run(load, 2000);
  EXPECT_LT(engine.Run(load, 1000).head_passes, 1);
  load.head_right = 0.8;
  engine.Run(load, 3000);
  EXPECT_GT(engine.Run(load, 1000).head_passes, 7);
}

TEST(Lengths, AStepFillsItsGraph) {
  Lengths lengths({4, {4, 8, 32}, {}});
  lengths.Note(kIds, kChances);
  for (int step = 0; step < 100; ++step) {
    ASSERT_THAT(lengths.ChooseTotal(kStep), testing::AnyOf(0, 1, 5, 12));
  }
}

TEST(Lengths, SharesLeaveOutFillersAndUnknownRequests) {
  Lengths lengths({4, {}, {}});
  lengths.Note(kIds, kChances);
  EXPECT_THAT(lengths.Share(kIds, kPlaces, 3), ElementsAre(2, 1, 0));
  EXPECT_THAT(lengths.Share(kIds, std::array{1, 3, 4}, 99), ElementsAre(1, 3, 0));
  EXPECT_THAT(lengths.Share(std::array<uint64_t, 3>{8, 1, 7}, kPlaces, 99), ElementsAre(4, 0, 2));
}

TEST(Lengths, OnlyAStepWhoseDraftsDoNotPayIsCounted) {
  Lengths lengths({4, {}, {}});
  Teach(lengths, std::array<float, 12>{}, 1, 1);
  EXPECT_EQ(lengths.ChooseTotal(kStep), 0);
  EXPECT_FALSE(lengths.wants_drafts());
  EXPECT_EQ(lengths.unprofitable_steps(), 0);
  lengths.Note(kIds, kChances);
  EXPECT_EQ(lengths.ChooseTotal(kStep), 0);
  EXPECT_EQ(lengths.unprofitable_steps(), 1);
}

TEST(StepClock, AStepTakesTheTimeOfTheHostOrTheGpuWhicheverIsLonger) {
  StepClock<char> clock;
  std::vector<std::pair<char, double>> times;
  const auto run = [&](char step, std::optional<int> launch, std::optional<int> end) {
    clock.Add(step);
    if (launch) clock.Launch(Clock::time_point(std::chrono::seconds(*launch)));
    if (end) clock.End(clock.last_number(), Clock::time_point(std::chrono::seconds(*end)));
    clock.TakeTimes([&](char timed, double seconds) { times.emplace_back(timed, seconds); });
  };
  run('a', 0, 8);
  run('b', 2, 15);   // It was launched long before it could start.
  run('c', 10, 18);  // The GPU then waits for the host.
  run('d', 24, 30);
  clock.Pause();
  run('e', 90, {});
  run('f', {}, 99);
  run('g', 100, 104);
  run('h', 101, 109);
  using testing::Pair;
  EXPECT_THAT(times, ElementsAre(Pair('a', 8), Pair('b', 7), Pair('c', 9), Pair('g', 4)));
}

}  // namespace
}  // namespace draftd::client::core
