// The engine's requests, and what the daemon must be told to catch up with them.
#pragma once

#include <random>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "draftd/drafter.h"

namespace draftd::client {

// A step is taken to have been applied once it is written. Whatever proves otherwise has one cure:
// the request is opened again under a new id on the wire, and its old id is closed.
//
// All that is queued belongs to a request that the daemon was sent, and none is sent while the
// daemon is away. So nothing grows without bound.
class Requests {
 public:
  // Both must outlive this.
  Requests(const DrafterOptions& options, DrafterStats& stats) : options_(options), stats_(stats) {}

  void Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings);
  void Truncate(uint64_t id, int32_t length);
  void Append(uint64_t id, std::span<const int32_t> tokens);
  void Close(uint64_t id);
  void NoteDraft(uint64_t id, size_t tokens);

  // Writes every change, and the rows of drafts. A request that is not open gets wire id 0.
  void Write(std::span<const uint64_t> ids, std::span<const DraftRow> rows, Step& step);

  // Puts off the next attempt: for good, or for twice as long as the last time.
  void RefuseOpen(uint64_t wire_id, absl::StatusCode code);
  void Lose(uint64_t wire_id);
  // For when there is no telling whether `step` was applied.
  void LoseAll(const v1::StepRequest& step);

  // A random part of `span`.
  Clock::duration Jitter(std::chrono::milliseconds span);

 private:
  struct Request {
    v1::Open settings;
    std::vector<int32_t> tokens;
    int32_t prompt_length = 0;
    uint64_t wire_id = 0;  // 0 while the daemon does not have it.
    int32_t sent = 0;
    bool truncated = false;
    size_t drafted = 0;
    bool opened_before = false;
    int refusals = 0;
    Deadline open_after;
  };

  Request* Find(uint64_t id);
  Request* FindOnWire(uint64_t wire_id);
  void WriteOpens(std::span<const uint64_t> ids, Step& step);
  void Lose(Request& request, Clock::duration delay);

  const DrafterOptions& options_;
  DrafterStats& stats_;
  absl::flat_hash_map<uint64_t, Request> requests_;
  std::vector<Request> closing_;  // Kept until their last tokens have gone.
  std::vector<uint64_t> closes_;  // Wire ids.
  uint64_t last_wire_id_ = 0;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace draftd::client
