// A request's text and index in the back end's memory. It follows the History, and may lag behind.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/device/backend.h"
#include "kernels/device/buffer.h"
#include "kernels/device/text_index.h"
#include "server/engine/draft_options.h"

namespace draftd {

// What kind of replica to make, and where.
struct ReplicaSpec {
  // The most tokens that a batch is asked to catch up on. A longer lag is rebuilt elsewhere.
  int32_t batch_tokens() const;
  // What a replica of ordinary text of this length takes.
  size_t EstimateBytes(size_t text_length) const;

  Policy policy;
  Backend* backend;
  Heap heap;
  uint32_t hash_seed;
};

// Not thread-safe.
class Replica {
 public:
  // A replica of the empty text, which holds no memory.
  explicit Replica(const ReplicaSpec& spec);
  // Takes time in proportion to the text, and runs beside the batches.
  static absl::StatusOr<Replica> Build(const ReplicaSpec& spec, std::span<const Token> text);
  absl::StatusOr<Replica> Clone() const;

  // How many tokens are both stored and indexed.
  int32_t synced() const { return synced_; }
  bool outgrown() const { return outgrown_; }
  size_t bytes() const { return text_.bytes() + (index_ ? index_->bytes() : 0); }

  void Prefetch() const { draftd::Prefetch(index_.get()); }

  // An index cannot forget tokens, so it starts again from nothing.
  void Truncate(int32_t text_length);

  // Makes room for the row's context, and points the row at this replica.
  absl::Status Bind(Row& row, Outcome& outcome) {
    DRAFTD_RETURN_IF_ERROR(text_.Reserve(row.context_length()));
    row.text = text_.data();
    row.stored = stored_;
    return index_ ? index_->Bind(row, outcome) : absl::OkStatus();
  }
  // Takes in what the batch did to the row.
  void Absorb(const Row& row, const Outcome& outcome);

 private:
  // To be called whenever the text or the index has changed.
  void NoteStored(int32_t stored);

  ReplicaSpec spec_;
  Buffer<Token> text_;
  int32_t stored_ = 0;
  // Copied from the index, so that a step need not ask it while its caller waits.
  int32_t synced_ = 0;
  bool outgrown_ = false;
  std::unique_ptr<TextIndex> index_;  // Null for a policy with none.
};

}  // namespace draftd
