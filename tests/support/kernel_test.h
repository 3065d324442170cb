// A fixture for driving a back end directly, row by row.
#pragma once

#include <deque>
#include <limits>
#include <memory>

#include "kernels/blend/corpus_ring.h"
#include "kernels/runtime/buffer.h"
#include "tests/support/backend_test.h"

namespace draftd::test {

inline std::unique_ptr<blend::CorpusRing> EmptyRing(Backend& backend, Heap heap, size_t lines) {
  auto ring = blend::CorpusRing::Allocate(heap, lines).value();
  const blend::Line none = {};
  EXPECT_OK(ring->Fill(backend, 0, 0, [&](size_t) -> const blend::Line& { return none; }));
  return ring;
}

class KernelTest : public BackendTest {
 protected:
  Backend& backend() {
    if (!backend_) backend_ = NewBackend();
    return *backend_;
  }
  Heap heap() { return {&backend().memory(), &budget_}; }

  // Room for exactly `capacity` tokens, so that a sanitizer sees any access past it.
  Token* NewText(std::span<const Token> stored, size_t capacity) {
    return texts_.emplace_back(Buffer<Token>::Upload(heap(), stored, capacity).value()).data();
  }

  // Adds `row`, taking the tokens that it has not stored from `text`. Its draft starts out
  // poisoned.
  static void AddRow(Work& work, Row row, std::span<const Token> text,
                     const Outcome& outcome = {}) {
    row.payload_begin = static_cast<int32_t>(work.payload.size());
    row.draft_begin = static_cast<int32_t>(work.drafts.size());
    work.payload.insert(work.payload.end(), text.begin() + row.stored,
                        text.begin() + row.context_length());
    work.drafts.resize(work.drafts.size() + row.max_draft, -99);
    work.rows.push_back(row);
    work.outcomes.push_back(outcome);
  }

  void RunAlone(Work& work) {
    Work* const steps[] = {&work};
    ASSERT_OK(backend().Run(steps, [] {}));
  }

  static Tokens DraftOf(const Work& work, size_t row) {
    const auto begin = work.drafts.begin() + work.rows[row].draft_begin;
    return {begin, begin + work.outcomes[row].draft_length};
  }

 private:
  std::unique_ptr<Backend> backend_;
  MemoryBudget budget_{std::numeric_limits<size_t>::max()};
  std::deque<Buffer<Token>> texts_;
};

}  // namespace draftd::test
