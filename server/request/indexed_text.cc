#include "server/request/indexed_text.h"

namespace draftd {

IndexedText::IndexedText(const IndexSpec& spec)
    : spec_(spec), text_(spec.place.heap), index_(spec.policy->NewIndex(spec.place)) {}

absl::StatusOr<IndexedText> IndexedText::Build(const IndexSpec& spec, std::span<const Token> text) {
  IndexedText built(spec);
  DRAFTD_ASSIGN_OR_RETURN(built.text_,
                          Buffer<Token>::Upload(spec.place.heap, text, WithHeadroom(text.size())));
  DRAFTD_ASSIGN_OR_RETURN(built.index_,
                          spec.policy->BuildIndex(spec.place, text, built.text_.data()));
  built.NoteStored(static_cast<int32_t>(text.size()));
  return built;
}

absl::StatusOr<IndexedText> IndexedText::Clone() const {
  IndexedText clone(spec_);
  DRAFTD_ASSIGN_OR_RETURN(clone.text_, text_.Clone());
  if (index_) {
    DRAFTD_ASSIGN_OR_RETURN(clone.index_, index_->Clone());
  }
  clone.NoteStored(stored_);
  return clone;
}

void IndexedText::Truncate(int32_t text_length) {
  if (text_length >= stored_) return;
  index_ = spec_.policy->NewIndex(spec_.place);
  NoteStored(text_length);
}

void IndexedText::ApplyResult(const Row& row, const Outcome& outcome) {
  if (index_) index_->ApplyResult(row, outcome);
  NoteStored(row.length);
}

void IndexedText::NoteStored(int32_t stored) {
  stored_ = stored;
  synced_ = index_ ? index_->indexed() : stored;
  outgrown_ = index_ && index_->outgrown();
}

}  // namespace draftd
