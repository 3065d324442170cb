#include "server/ops/log.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <spdlog/sinks/ringbuffer_sink.h>
#include <spdlog/spdlog.h>

namespace draftd::test {
namespace {

TEST(LimitedLogTest, LogsAFewLinesInEachPeriodAndCountsTheRest) {
  using ops::LimitedLog;
  const auto lines = std::make_shared<spdlog::sinks::ringbuffer_sink_mt>(100);
  spdlog::default_logger()->sinks().push_back(lines);
  LimitedLog log;
  const auto start = LimitedLog::Clock::now();
  const auto warn = [&](auto later) { log.Warn([] { return "fault"; }, start + later); };
  for (int i = 0; i < 25; ++i) warn(std::chrono::seconds(0));
  warn(LimitedLog::kPeriod - std::chrono::nanoseconds(1));
  EXPECT_EQ(lines->last_formatted().size(), LimitedLog::kLines);
  warn(LimitedLog::kPeriod);
  EXPECT_THAT(lines->last_formatted().back(), ::testing::HasSubstr("fault (16 before this"));
  spdlog::default_logger()->sinks().pop_back();
}

}  // namespace
}  // namespace draftd::test
