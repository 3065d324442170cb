// Drafts for a decode loop, from a daemon that cannot hurt it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "draftd/connection.h"
#include "draftd/step.h"
#include "draftd/v1/mask.pb.h"

namespace draftd::client {

// Prints warnings, and nothing else.
void LogToStandardError(bool is_warning, const std::string& line);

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
  // Between attempts to connect: this for each failure in a row, up to ten, and a random part of it
  // again.
  std::chrono::milliseconds reconnect{100};
  // A stream that has owed a reply for this long is given up.
  std::chrono::milliseconds patience{10'000};
  // Is told of connecting, of losing the daemon, of late drafts and of refused requests, a few
  // times a minute at most. It is called from the Drafter's methods, and may be empty.
  std::function<void(bool is_warning, const std::string& line)> log = LogToStandardError;
};

// draftd.proto gives the meaning of both.
struct StepOptions {
  bool want_masks = false;
  bool wait = false;  // For indexes and grammars, as far as the deadline allows.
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
  int64_t late_drafts = 0;  // Drafts that came after their step had gone on without them.
};

// One engine's requests, which it names by ids of its own. Not thread-safe.
//
// Whatever the daemon does, a step returns by its deadline, at worst with empty drafts. At most one
// step is ever unanswered: while it is, later ones return at once, and their tokens go with the
// next that is sent. Requests that the daemon has lost are opened again, from the copy of their
// tokens that is kept here. A call about a request that is not open only counts as a row error.
//
// gRPC does not survive a fork, so in a child process a Drafter gives only empty drafts. It leaves
// the parent's requests alone.
class Drafter {
 public:
  // Starts to connect, and does not wait.
  explicit Drafter(Connection connection, DrafterOptions options = {});
  // Sends the last changes, and ends the lease, if the daemon answers promptly.
  ~Drafter();

  // Waits until the daemon is there, and has answered all that it was sent. False after the
  // timeout, or as soon as the daemon has turned this client away.
  bool WaitReady(std::chrono::microseconds timeout);

  // These go out with the next step. Open takes the place of any request with that id; the id and
  // tokens of `settings` are not used. An append with a token outside the vocabulary is left out
  // whole, as a row error, and its request goes on.
  //
  // `draftctl request` finds it by the name in `settings`, or else by `id`.
  //
  // A vocabulary in `settings` need be given only once. It is kept, and sent whenever a daemon
  // lacks it.
  void Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings = {});
  void Truncate(uint64_t id, int32_t length);
  void Append(uint64_t id, std::span<const int32_t> tokens);
  void Close(uint64_t id);
  // Lets drafts learn from the model. Call it before appending the tokens that the pass gave, or
  // for a head's pass after that. It goes out with the request's next draft, unless a later pass
  // takes its place. One that is wrong is a row error, and costs nothing else.
  void Forecast(uint64_t id, const ForwardPass& pass);

  // Has a daemon on this host keep its threads awake until the next step, for at most 0.1 s. Call
  // it about a millisecond before that step.
  void ExpectStep();

  // Sends all changes, and asks for drafts. `rows` is empty, or has one for each id; any other
  // number is a row error, and gives empty drafts.
  void Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows = {},
              StepOptions options = {});
  // One draft for each id. Waits no later than the deadline, which began at Submit. Valid until the
  // next Submit.
  const std::vector<Draft>& Collect();

  // The places that the last step's rows of logits are for, so that a masker can have the daemon
  // mask them: for each id its history, each provisional token and each token of its draft. Call it
  // after Collect, and before any other change.
  v1::MaskPositions Positions();

  // The last thing that went wrong for a request, since it was opened or truncated.
  absl::Status error(uint64_t id) const;
  // Whether steps go through shared memory at present.
  bool on_lane() const;
  const DrafterStats& stats() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace draftd::client
