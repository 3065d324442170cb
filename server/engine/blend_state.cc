#include "server/engine/blend_state.h"

namespace draftd {

absl::StatusOr<std::unique_ptr<BlendState>> BlendState::Create(Resources& resources,
                                                               MemoryBudget* budget,
                                                               const Open& open) {
  std::unique_ptr<BlendState> state(
      new BlendState(blend::Trail({&resources.backend->memory(), budget})));
  if (!open.corpus.name.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(state->link_,
                            CorpusLink::Create(resources.corpora, open.corpus, open.publish,
                                               static_cast<int32_t>(open.tokens.size())));
  }
  return state;
}

absl::StatusOr<std::unique_ptr<BlendState>> BlendState::Fork(int32_t length) const {
  DRAFTD_ASSIGN_OR_RETURN(blend::Trail trail, trail_.Clone());
  std::unique_ptr<BlendState> fork(new BlendState(std::move(trail)));
  fork->pace_ = pace_;
  if (link_) fork->link_ = link_->Fork(length);
  return fork;
}

absl::Status BlendState::Bind(const History& history, std::span<const Token> provisional,
                              float draft_cost, Row& row) {
  DRAFTD_RETURN_IF_ERROR(trail_.Bind(history.text(), provisional, row));
  pace_.Advance(history.length());
  row.blend.min_probability = pace_.BeginDraft(draft_cost);
  if (link_) row.blend.tag = link_->tag();
  return absl::OkStatus();
}

void BlendState::Absorb(std::span<const Token> tokens, std::span<const blend::Node> nodes) {
  trail_.Absorb(tokens, nodes);
  pace_.EndDraft(static_cast<int32_t>(tokens.size()));
}

void BlendState::Truncate(int32_t length) {
  trail_.Reset();
  if (link_) link_->Truncate(length);
}

}  // namespace draftd
