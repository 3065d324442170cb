// A request's table of forecasts, against a plain map.
#include <map>

#include "kernels/blend/forecast_filing.h"
#include "kernels/blend/forecast_merge.h"
#include "tests/support/kernel_test.h"
#include "tests/support/random_forecast.h"

namespace draftd::blend {
namespace {

struct PlainMean {
  void Add(const Forecast& forecast) {
    evidence = std::min(evidence + forecast.weight, 255U);
    const uint32_t rate = std::max(256 * forecast.weight / evidence, 8 * forecast.weight);
    std::map<Token, uint32_t> sums;
    for (const auto& [share, token] : followers) sums[token] = share * (256 - rate);
    for (const Follower added : forecast.followers) sums[added.token()] += added.share() * rate;
    followers.clear();
    for (const auto& [token, sum] : sums) {
      if (sum >= 256) followers.emplace_back(sum / 256, token);
    }
    std::ranges::sort(followers, std::greater());
    followers.resize(std::min<size_t>(followers.size(), kMeanFollowers));
    newest = forecast.followers[0].token();
  }

  std::vector<std::pair<uint32_t, Token>> followers;  // Shares and tokens.
  uint32_t evidence = 0;
  Token newest = 0;
};

std::vector<int32_t> PlainKey(const Forecast& forecast, int kind) {
  const auto [third, second, last] = forecast.context;
  const std::vector<int32_t> keys[] = {{last},
                                       {second, last},
                                       {third, second, last},
                                       {forecast.position},
                                       {forecast.position, second}};
  std::vector<int32_t> key = keys[kind];
  key.push_back(kind);
  return key;
}

void File(std::span<const Forecast> forecasts, std::vector<ForecastSet>& sets, bool clear) {
  const Row row = {.blend = {.forecasts = {.sets = sets.data(),
                                           .count = static_cast<int16_t>(forecasts.size()),
                                           .clear = clear}}};
  FilingJobs jobs;
  const BatchView batch = {.payload = reinterpret_cast<const Token*>(forecasts.data())};
  const ForecastFiling filing(batch, row, jobs);
  filing.Prepare<SoloTeam>();
  filing.Run<SingleLane, 1>(0, MergeOnCore);
}

ForecastMean MeanOf(const std::vector<ForecastSet>& sets, const Forecast& forecast, int kind) {
  return FindMean(sets.data(), {forecast.context + kForecastContext, forecast.position, kind});
}

TEST(ForecastTableTest, EachKeyHasTheRunningMeanOfItsForecasts) {
  test::RandomText random(41);
  std::vector<ForecastSet> sets(kForecastSets);
  std::memset(static_cast<void*>(sets.data()), 0x5a, std::span(sets).size_bytes());
  std::map<std::vector<int32_t>, PlainMean> expected;
  for (int round = 0; round < 60; ++round) {
    std::vector<Forecast> forecasts(random.Between(1, 40));
    for (Forecast& forecast : forecasts) {
      forecast = test::RandomForecast(random, random.Next({}, 3, 3), random.Between(0, 5), 40);
      for (int kind = 0; kind < kForecastKeys; ++kind)
        expected[PlainKey(forecast, kind)].Add(forecast);
    }
    File(forecasts, sets, round == 0);
    for (int job = 0; job < std::ssize(forecasts) * kForecastKeys; ++job) {
      const Forecast& forecast = forecasts[job / kForecastKeys];
      const PlainMean& plain = expected[PlainKey(forecast, job % kForecastKeys)];
      const ForecastMean mean = MeanOf(sets, forecast, job % kForecastKeys);
      std::vector<std::pair<uint32_t, Token>> followers;
      for (const Follower follower : mean.followers) {
        if (follower.bits != 0) followers.emplace_back(follower.share(), follower.token());
      }
      ASSERT_EQ(followers, plain.followers);
      ASSERT_EQ(mean.evidence, plain.evidence);
      const auto newest =
          std::ranges::find(followers, plain.newest, [](auto f) { return f.second; });
      ASSERT_EQ(mean.newest,
                newest == followers.end() ? kMeanFollowers : newest - followers.begin());
    }
  }
}

TEST(ForecastTableTest, AFullTableKeepsWhatCameLately) {
  test::RandomText random(42);
  std::vector<ForecastSet> sets(kForecastSets);
  std::vector<Forecast> all;
  // Past the 16 bits of a position that a mean keeps.
  for (int32_t position = 55'000; position < 70'000; ++position) {
    all.push_back(test::RandomForecast(random, random.Next({}, 3, 1 << 20), position, 40));
    File(std::span(all).last(1), sets, false);
  }
  const auto kept = [&](std::span<const Forecast> some) {
    return std::ranges::count_if(
        some, [&](const Forecast& one) { return MeanOf(sets, one, kLastTwo).evidence != 0; });
  };
  EXPECT_GE(kept(std::span(all).last(100)), 95);
  EXPECT_EQ(kept(std::span(all).first(100)), 0);
}

}  // namespace
}  // namespace draftd::blend
