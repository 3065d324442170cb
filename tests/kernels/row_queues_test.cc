// How the CPU back end shares out its rows.
#include "kernels/backend/row_queues.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "base/thread_pool.h"

namespace draftd::test {
namespace {

TEST(RowQueuesTest, EachRowRunsOnceWhicheverThreadsTurnUp) {
  std::mt19937 random(1);
  ThreadPool pool(4);
  RowQueues queues(pool.size(), 3);
  std::vector<Token> texts(100);
  for (int round = 0; round < 2000; ++round) {
    Work works[2];
    for (Work& work : works) {
      work.rows.resize(random() % 30);
      work.outcomes.resize(work.rows.size());
      for (Row& row : work.rows) row.text = random() % 8 == 0 ? nullptr : &texts[random() % 100];
    }
    if (round % 100 == 0) pool.StayAwake(4, std::chrono::milliseconds(random() % 2));
    pool.Run(queues.Fill({{&works[0], &works[1]}}), [&](int thread) {
      for (std::span<const RowRef> rows; !(rows = queues.Take(thread)).empty();) {
        EXPECT_LE(rows.size(), 3);
        for (const RowRef& row : rows) ++row.outcome().draft_length;
      }
    });
    for (const Work& work : works) {
      for (size_t i = 0; i < work.rows.size(); ++i) {
        ASSERT_EQ(work.outcomes[i].draft_length, work.rows[i].text == nullptr ? 0 : 1);
      }
    }
  }
}

TEST(RowQueuesTest, RequestsStayWithTheirThreadsWhenTheBatchIsReordered) {
  constexpr int kThreads = 8;
  RowQueues queues(kThreads, 2);
  std::vector<Token> texts(2 * kThreads);
  Work work;
  for (Token& text : texts) work.rows.push_back({.text = &text});
  const auto deal = [&] {
    std::map<const Token*, int> threads;
    EXPECT_EQ(queues.Fill({{&work}}), kThreads);
    for (int thread = 0; thread < kThreads; ++thread) {
      for (const RowRef& row : queues.Take(thread)) threads[row.row().text] = thread;
    }
    return threads;
  };
  const auto before = deal();
  ASSERT_EQ(before.size(), texts.size());
  std::ranges::reverse(work.rows);
  // Two addresses may share a hash, and then two requests move.
  EXPECT_GE(
      std::ranges::count_if(deal(), [&](auto now) { return before.at(now.first) == now.second; }),
      std::ssize(texts) - 4);
}

}  // namespace
}  // namespace draftd::test
