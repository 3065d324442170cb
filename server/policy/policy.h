// A policy is one way of making drafts. This is all that the rest of the server knows of one.
//
// To add a policy, derive from Policy in a header of its own, list it in policies.cc, and give it
// the next number in draftd.proto. If it needs a new algorithm, see row_algorithms.h in kernels/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/backend/backend.h"
#include "kernels/batch/text_index.h"
#include "kernels/runtime/buffer.h"
#include "server/core/draft_options.h"

namespace draftd {

// Where a request's index lives.
struct IndexPlace {
  Backend* backend;
  Heap heap;
  uint32_t hash_seed;
};

// What a request knows about the draft that it is about to ask for, beyond what is in its row.
struct DraftContext {
  bool tree;
  float draft_cost;
  int32_t cursor;         // See LastDraft.
  blend::Tag corpus_tag;  // Of the lines that the request has published itself.
};

// What a policy keeps for one request from draft to draft, beside its index. Not thread-safe.
class DraftState {
 public:
  virtual ~DraftState() = default;

  // Fills the policy's part of a row that drafts.
  virtual absl::Status PrepareRow(const DraftContext& context, Row& row) = 0;
  // Takes in what the batch drafted for that row.
  virtual void ApplyResult(const Outcome& outcome) = 0;

  virtual absl::StatusOr<std::unique_ptr<DraftState>> Clone() const = 0;
  // In the back end's memory.
  virtual size_t bytes() const = 0;
};

// It has no state of its own, so all requests share one object. Only MethodFor must be defined: the
// rest are for a policy that keeps an index, or other state.
class Policy {
 public:
  struct Traits {
    const char* name;  // In flags and metrics.
    // The options that it supports.
    bool trees = false;
    bool corpora = false;
    bool split_prompt = false;
    bool forecasts = false;
    // For ordinary text. An open is admitted if there is room for that much.
    size_t index_bytes_per_token = 0;
    // The most new tokens that a batch is asked to index. The indexer's threads take any more.
    int32_t batch_tokens = 1024;
  };

  explicit Policy(const Traits& traits) : traits_(traits) {}
  virtual ~Policy() = default;

  const Traits& traits() const { return traits_; }

  // The algorithm that drafts for a row. `provisional` says whether the row has such tokens.
  virtual Method MethodFor(const DraftOptions& options, bool provisional) const = 0;

  // An index of the empty text, which holds no memory yet.
  virtual std::unique_ptr<TextIndex> NewIndex(const IndexPlace& /*place*/) const { return nullptr; }
  // An index of a whole text, of which `stored` is the back end's copy. It runs beside the batches.
  virtual absl::StatusOr<std::unique_ptr<TextIndex>> BuildIndex(const IndexPlace& /*place*/,
                                                                std::span<const Token> /*text*/,
                                                                Token* /*stored*/) const {
    return nullptr;
  }

  virtual std::unique_ptr<DraftState> NewState(Heap /*heap*/) const { return nullptr; }

 private:
  const Traits traits_;
};

}  // namespace draftd
