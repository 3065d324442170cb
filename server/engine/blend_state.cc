#include "server/engine/blend_state.h"

namespace draftd {

absl::StatusOr<BlendState> BlendState::Create(Resources& resources, MemoryBudget* budget,
                                              const Open& open) {
  BlendState state(Buffer<blend::Cursor>({&resources.backend->memory(), budget}));
  if (!open.corpus.name.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(state.link_,
                            CorpusLink::Create(resources.corpora, open.corpus, open.publish,
                                               static_cast<int32_t>(open.tokens.size())));
  }
  return state;
}

absl::StatusOr<BlendState> BlendState::Fork(int32_t length) const {
  DRAFTD_ASSIGN_OR_RETURN(Buffer<blend::Cursor> trail, trail_.Clone());
  BlendState fork(std::move(trail));
  fork.pace_ = pace_;
  if (link_) fork.link_ = link_->Fork(length);
  return fork;
}

}  // namespace draftd
