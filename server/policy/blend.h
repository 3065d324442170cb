// The blend policy: a small learned model scores what followed similar places in the history and
// the corpus, and what the model has forecast. docs/design/blend.md gives the method.
#pragma once

#include <utility>

#include "kernels/blend/history_index.h"
#include "server/policy/break_even.h"
#include "server/policy/policy.h"

namespace draftd {

// The cursors that a request's last draft left on the back end, and its recent speed-up.
class BlendState final : public DraftState {
 public:
  explicit BlendState(Buffer<blend::Cursor> trail, const BreakEven& break_even = {})
      : trail_(std::move(trail)), break_even_(break_even) {}

  absl::Status PrepareRow(const DraftContext& context, Row& row) override {
    DRAFTD_RETURN_IF_ERROR(trail_.ReserveExactly(2 + RoundUp<size_t>(row.max_draft, 16)));
    break_even_.Advance(row.length - row.prompt_begin);
    row.blend.trail = trail_.data();
    row.blend.resume = context.cursor;
    row.blend.min_probability = break_even_.BeginDraft(context.draft_cost);
    row.blend.tag = context.corpus_tag;
    row.blend.tree = context.tree;
    return absl::OkStatus();
  }

  void ApplyResult(const Outcome& outcome) override { break_even_.EndDraft(outcome.draft_length); }

  absl::StatusOr<std::unique_ptr<DraftState>> Clone() const override {
    DRAFTD_ASSIGN_OR_RETURN(Buffer<blend::Cursor> trail, trail_.Clone());
    return std::make_unique<BlendState>(std::move(trail), break_even_);
  }

  size_t bytes() const override { return trail_.bytes(); }

 private:
  Buffer<blend::Cursor> trail_;
  BreakEven break_even_;
};

class BlendPolicy final : public Policy {
 public:
  BlendPolicy()
      : Policy({.name = "blend",
                .trees = true,
                .corpora = true,
                .forecasts = true,
                .index_bytes_per_token = 14}) {}

  Method MethodFor(const DraftOptions& /*options*/, bool /*provisional*/) const override {
    return Method::kBlend;
  }

  std::unique_ptr<TextIndex> NewIndex(const IndexPlace& place) const override {
    return std::make_unique<blend::HistoryIndex>(place.heap);
  }

  absl::StatusOr<std::unique_ptr<TextIndex>> BuildIndex(const IndexPlace& place,
                                                        std::span<const Token> text,
                                                        Token* stored) const override {
    return blend::HistoryIndex::Build(*place.backend, place.heap, stored,
                                      static_cast<int32_t>(text.size()));
  }

  std::unique_ptr<DraftState> NewState(Heap heap) const override {
    return std::make_unique<BlendState>(Buffer<blend::Cursor>(heap));
  }
};

}  // namespace draftd
