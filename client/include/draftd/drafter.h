// Drafts for a decode loop, from a daemon that cannot hurt it.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "draftd/connection.h"
#include "draftd/step.h"

namespace draftd::client {

struct DrafterOptions {
  std::string name = "engine";
  std::chrono::microseconds deadline{5000};
  // After this many late steps in a row the Drafter stops waiting. It goes on sending steps, and
  // waits again once as many have been answered in time.
  int misses = 3;
  // Each lost request waits a random part of `jitter`, so that a fleet does not return at once.
  int reopens_per_step = 4;
  std::chrono::milliseconds jitter{250};
  // A step stops taking opens once it has this many of their tokens.
  int64_t open_tokens_per_step = 1 << 18;
  // Between attempts to connect: this, and a random part of it again.
  std::chrono::milliseconds reconnect{100};
  // A stream that has owed a reply for this long is given up.
  std::chrono::milliseconds patience{10'000};
};

// Totals since the Drafter was made.
struct DrafterStats {
  int64_t steps = 0;
  int64_t timeouts = 0;  // Steps that waited for their drafts in vain.
  int64_t skipped = 0;   // Steps that did not wait, because the daemon was behind or gone.
  int64_t faults = 0;    // Broken streams, failed attempts to connect, and refused steps.
  int64_t row_errors = 0;
  int64_t reopens = 0;
  int64_t drafted_tokens = 0;
  // Taken from the appends: all but the last token that follows a draft came from that draft.
  int64_t accepted_tokens = 0;
  absl::Status last_error;
};

// One engine's requests, which it names by ids of its own. Not thread-safe.
//
// Whatever the daemon does, a step returns by its deadline, at worst with empty drafts. At most one
// step is ever unanswered: while it is, later ones return at once, and their tokens go with the
// next that is sent. Requests that the daemon has lost are opened again, from the copy of their
// tokens that is kept here. A call about a request that is not open only counts as a row error.
class Drafter {
 public:
  // Starts to connect, and does not wait.
  explicit Drafter(Connection connection, DrafterOptions options = {});
  // Sends the last changes, and ends the lease, if the daemon answers promptly.
  ~Drafter();

  // Waits until the daemon has answered all that it was sent. False if it is not there.
  bool WaitReady(std::chrono::microseconds timeout);

  // These go out with the next step. Open takes the place of any request with that id; the id and
  // tokens of `settings` are not used.
  void Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings = {});
  void Truncate(uint64_t id, int32_t length);
  void Append(uint64_t id, std::span<const int32_t> tokens);
  void Close(uint64_t id);

  // Sends all changes, and asks for drafts. `rows` is empty, or has one for each id.
  void Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows = {});
  // One draft for each id. Waits no later than the deadline, which began at Submit. Valid until the
  // next Submit or WaitReady.
  const std::vector<Draft>& Collect();

  const DrafterStats& stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace draftd::client
