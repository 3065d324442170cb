// The back end's copy of a request's text, with its policy's index. It follows the History, and may
// lag behind it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "server/policy/policy.h"

namespace draftd {

// What kind of index to make, and where.
struct IndexSpec {
  // What an IndexedText of ordinary text of this length takes.
  size_t EstimateBytes(size_t text_length) const {
    return WithHeadroom(text_length) * (sizeof(Token) + policy->traits().index_bytes_per_token);
  }

  const Policy* policy;
  IndexPlace place;
};

// Not thread-safe.
class IndexedText {
 public:
  // Of the empty text. It holds no memory.
  explicit IndexedText(const IndexSpec& spec);
  // Takes time in proportion to the text, and runs beside the batches.
  static absl::StatusOr<IndexedText> Build(const IndexSpec& spec, std::span<const Token> text);
  absl::StatusOr<IndexedText> Clone() const;

  // How many tokens are both stored and indexed.
  int32_t synced() const { return synced_; }
  bool outgrown() const { return outgrown_; }
  size_t bytes() const { return text_.bytes() + (index_ ? index_->bytes() : 0); }

  void Prefetch() const { draftd::Prefetch(index_.get()); }

  // An index cannot forget tokens, so it starts again from nothing.
  void Truncate(int32_t text_length);

  // Makes room for the row's context, and points the row at the text and the index.
  absl::Status PrepareRow(Row& row, Outcome& outcome) {
    DRAFTD_RETURN_IF_ERROR(text_.Reserve(row.context_length()));
    row.text = text_.data();
    row.stored = stored_;
    return index_ ? index_->PrepareRow(row, outcome) : absl::OkStatus();
  }
  // Takes in what the batch did to the row.
  void ApplyResult(const Row& row, const Outcome& outcome);

 private:
  // To be called whenever the text or the index has changed.
  void NoteStored(int32_t stored);

  IndexSpec spec_;
  Buffer<Token> text_;
  int32_t stored_ = 0;
  // Copied from the index, so that a step need not ask it while its caller waits.
  int32_t synced_ = 0;
  bool outgrown_ = false;
  std::unique_ptr<TextIndex> index_;  // Null for a policy with none.
};

}  // namespace draftd
