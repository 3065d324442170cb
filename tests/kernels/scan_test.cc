// The n-gram scan and the batch threshold.
#include "tests/support/kernel_test.h"
#include "tests/support/random_text.h"
#include "tests/support/reference.h"

namespace draftd::test {
namespace {

class ScanTest : public KernelTest {
 protected:
  // `stored` of the query's tokens are on the back end already.
  void AddQuery(Work& work, const ReferenceQuery& query, int32_t stored) {
    Tokens text = query.prompt;
    text.insert(text.end(), query.output.begin(), query.output.end());
    AddRow(work,
           {.text = NewText(std::span(text).first(stored), text.size()),
            .stored = stored,
            .length = static_cast<int32_t>(text.size()),
            .output_begin = static_cast<int32_t>(query.prompt.size()),
            .max_draft = query.max_draft,
            .min_match = query.min_ngram,
            .max_match = query.max_ngram.value_or(0),
            .method = query.split_prompt ? Method::kSplitScan : Method::kScan},
           text);
  }

  // A row whose uncut draft has `tokens` - 1 tokens, or an idle one for 0.
  void AddRowVerifying(Work& work, int tokens) {
    if (tokens == 0) return AddRow(work, {}, {});
    AddQuery(work, {.prompt = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1}, .max_draft = tokens - 1}, 0);
  }

  std::vector<int> Thresholded(const std::vector<int>& tokens, int threshold) {
    Work work;
    for (const int count : tokens) AddRowVerifying(work, count);
    work.threshold_tokens = std::max<int>(
        0, threshold - static_cast<int>(std::ssize(tokens) - std::ranges::count(tokens, 0)));
    RunAlone(work);
    std::vector<int> lengths;
    for (size_t i = 0; i < tokens.size(); ++i) {
      lengths.push_back(work.outcomes[i].draft_length + (tokens[i] > 0 ? 1 : 0));
    }
    return lengths;
  }
};

TEST_P(ScanTest, AgreesWithBruteForceOnRowsOfMixedLength) {
  RandomText random(1);
  std::vector<ReferenceQuery> queries;
  Work work;
  for (int i = 0; i < 300; ++i) {
    const int length = random.Between(1, i % 10 == 0 ? 40000 : 300);
    const Tokens text = random.Next({}, length, random.OneIn(2) ? 3 : 500);
    const int split = random.Between(0, length);
    const int max_ngram = random.Between(1, kMaxMatchLength);
    queries.push_back({.prompt = {text.begin(), text.begin() + split},
                       .output = {text.begin() + split, text.end()},
                       .min_ngram = random.Between(1, std::min(max_ngram, 4)),
                       .max_ngram = max_ngram,
                       .max_draft = random.Between(1, kMaxDraftTokens),
                       .split_prompt = random.OneIn(2)});
    AddQuery(work, queries.back(), std::max(0, length - random.Between(0, 80)));
  }
  RunAlone(work);
  for (size_t i = 0; i < queries.size(); ++i) {
    const ReferenceDraft expected = DraftByBruteForce(queries[i]);
    EXPECT_EQ(DraftOf(work, i), expected.tokens) << "row " << i;
    EXPECT_EQ(work.outcomes[i].match_length, expected.match_length) << "row " << i;
  }
}

TEST_P(ScanTest, FindsAMatchAcrossEveryKindOfBoundary) {
  // Four tiles of 4,096 tokens, and a tail that is not stored yet.
  constexpr int kStored = 16384;
  Work work;
  std::vector<int> places;
  for (const int edge : {4, 128, 1024, 4096, kStored}) {
    for (int place = edge - 4; place <= edge + 1; ++place) {
      Tokens text(kStored + 20, 0);
      std::ranges::copy(Tokens{1, 2, 3, 1000 + place}, text.begin() + place);
      std::ranges::copy(Tokens{9, 1, 2, 3}, text.end() - 4);
      AddQuery(work, {.prompt = text, .min_ngram = 3, .max_draft = 1}, kStored);
      places.push_back(place);
    }
  }
  RunAlone(work);
  for (size_t i = 0; i < places.size(); ++i) EXPECT_EQ(DraftOf(work, i), Tokens{1000 + places[i]});
}

TEST_P(ScanTest, ThresholdGivesEarlierRowsTheirDraftsFirst) {
  EXPECT_EQ(Thresholded({4, 4, 4}, 8), (std::vector{4, 3, 1}));
  EXPECT_EQ(Thresholded({4, 4}, 3), (std::vector{2, 1}));
  EXPECT_EQ(Thresholded({4, 0, 2, 4}, 8), (std::vector{4, 0, 2, 2}));
}

TEST_P(ScanTest, ThresholdHandlesThousandsOfRows) {
  RandomText random(2);
  for (const int rows : {255, 256, 257, 2500}) {
    std::vector<int> tokens(rows);
    for (int& count : tokens) count = random.Between(0, 9);
    for (const int threshold : {0, rows * 4, rows * 9}) {
      EXPECT_EQ(Thresholded(tokens, threshold), ApplyThreshold(tokens, threshold));
    }
  }
}

TEST_P(ScanTest, ThresholdsOfStepsInOneBatchAreSeparate) {
  std::array<Work, 3> steps;
  for (Work& work : steps) {
    AddRowVerifying(work, 4);
    AddRowVerifying(work, 4);
  }
  steps[0].threshold_tokens = 1;
  steps[2].threshold_tokens = 4;
  ASSERT_OK(backend().Run(std::array{&steps[0], &steps[1], &steps[2]}, [] {}));
  EXPECT_EQ(DraftOf(steps[0], 0), (Tokens{2}));
  EXPECT_EQ(DraftOf(steps[0], 1), (Tokens{}));
  EXPECT_EQ(DraftOf(steps[1], 1), (Tokens{2, 3, 4}));
  EXPECT_EQ(DraftOf(steps[2], 0), (Tokens{2, 3, 4}));
  EXPECT_EQ(DraftOf(steps[2], 1), (Tokens{2}));
}

ON_EVERY_BACKEND(ScanTest);

}  // namespace
}  // namespace draftd::test
