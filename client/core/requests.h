// The engine's requests, and what the daemon must be told to catch up with them.
#pragma once

#include <array>
#include <deque>
#include <memory>
#include <random>
#include <unordered_map>
#include <vector>

#include "client/core/journal.h"
#include "client/core/publication.h"
#include "client/core/recovery.h"
#include "client/core/reply.h"
#include "client/core/step_message.h"
#include "client/core/vocabularies.h"

namespace draftd::client::core {

// A step is taken to have been applied once it is written. Whatever proves otherwise has one cure:
// the request is opened again under a new id on the wire, and its old id is closed.
//
// Output is published once. An open brings only the tokens that need no publishing, and the rest
// are appended. An old id is emptied before it is closed, so that it publishes no more. A request
// that is closed while the daemon lacks it leaves a *remnant*: its output alone, which is opened,
// appended and closed when the daemon can take it.
//
// Remnants have a bound. All else that is queued belongs to a request that the daemon was sent, and
// none is sent while the daemon is away. So nothing grows without bound.
class Requests {
 public:
  // All three must outlive this.
  Requests(const Recovery& recovery, const Timer& timer, Journal& journal)
      : recovery_(recovery), timer_(timer), journal_(journal) {}

  // Takes the place of any request with that id. `settings` is as for StepMessage::Open. A
  // vocabulary among them is kept for all later requests too.
  void Open(uint64_t id, std::string settings, std::span<const int32_t> tokens,
            int32_t output_length);
  // False, and nothing changes, if it is not open or is shorter than that.
  bool Truncate(uint64_t id, int64_t length);
  // A row error, and nothing changes, if it is not open or a token is outside its vocabulary.
  bool Append(uint64_t id, std::span<const int32_t> tokens);
  void Close(uint64_t id);
  // Of a pass that began with the history as it is now. It goes out once, with the next step that
  // wants the request and has room. A row error if it is not open, or the pass's columns do not
  // fit.
  void Forecast(Forecaster whose, uint64_t id, const ForwardPass& pass);

  // 0 if it is not open.
  int32_t Length(uint64_t id) const;
  // The last thing that went wrong for it, since it was opened or truncated.
  Error ErrorOf(uint64_t id) const;
  // What the daemon calls it, or kBlankId unless the daemon has been sent all its tokens.
  uint64_t WireId(uint64_t id) const;

  // The rest is for the Client.

  // Writes the changes that fit within `limits`, and opens those of `wanted` that are not open.
  void WriteChanges(std::span<const uint64_t> wanted, StepLimits limits, StepMessage& step);
  // Also true until a step that publishes has been answered, since it may have to be made good.
  bool has_unsent_changes() const {
    return !behind_.empty() || old_ids_.size() > old_ids_sent_ || !remnants_.empty() ||
           !unsettled_.empty();
  }
  void NoteDraft(uint64_t id, int32_t tokens);

  // Takes in a row that the daemon refused.
  void Repair(const RowError& row);
  // The request goes on, without its grammar.
  void NoteGrammarError(const RowError& row);
  // Takes in whether the last step was applied, but for the rows that were repaired. It must come
  // before the next is written.
  void Settle(bool applied);
  // For when a step's reply is lost.
  void LoseAll();
  // For a daemon that has never seen this client. It has nothing to close, and it may take what the
  // last one refused.
  void StartOver();
  // Then, in a forked child: the output so far is the parent's to publish.
  void LeaveOutputToParent();

  // A random part of `span`.
  Duration Jitter(Duration span);

 private:
  struct WaitingPass {
    StoredForwardPass pass;
    int32_t length = 0;  // Of the history when it began. 0 if none is waiting to be sent.
  };

  struct Request {
    bool caught_up() const { return !truncated && sent == std::ssize(tokens); }
    int32_t length() const { return static_cast<int32_t>(tokens.size()); }
    bool has_unpublished() const { return publication.wanted() && publication.done() < length(); }
    // The tokens that go with its open.
    int32_t opening_length() const { return publication.wanted() ? publication.done() : length(); }
    size_t bytes() const {
      return sizeof(*this) + settings.size() + std::span(tokens).size_bytes();
    }

    uint64_t id;
    std::string settings;
    Vocabularies::Entry* vocabulary;  // Null unless its grammar names one that is kept.
    uint32_t vocab_size;
    std::vector<int32_t> tokens;
    int32_t prompt_length;
    Publication publication;
    int32_t drafted = 0;  // In the last draft, until the next append.
    bool closed = false;  // It is kept until its last tokens have gone.
    bool is_remnant = false;
    Error error;
    std::array<WaitingPass, kForecasters> passes;

    uint64_t wire_id = kBlankId;
    int32_t sent = 0;
    bool truncated = false;  // To `sent`, which the daemon has yet to be told.
    bool queued = false;     // In behind_.
    bool closing = false;    // Its close is in the unanswered step.
    bool opened_before = false;
    int refusals = 0;
    Deadline open_after;
  };
  using Shared = std::shared_ptr<Request>;

  // A wire id that is to be closed.
  struct OldId {
    uint64_t wire_id;
    bool publishes;
  };

  // What is left of a step's limits while it is written.
  struct Room {
    size_t rows;  // Of requests that catch up.
    int64_t bytes;
    int64_t open_tokens;
  };

  // Null if it is not open.
  const Shared& Find(uint64_t id) const;
  void Queue(const Shared& request);
  // These take what they write from `room`. CatchUp returns whether all of it fitted.
  void CatchUpAll(Room& room, StepMessage& step);
  bool CatchUp(const Shared& shared, int64_t& room, StepMessage& step);
  void WriteOpens(std::span<const uint64_t> wanted, StepLimits limits, Room& room,
                  StepMessage& step);
  void WriteRemnants(StepLimits limits, Room& room, StepMessage& step);
  void WriteForecasts(std::span<const uint64_t> wanted, Room& room, StepMessage& step);
  void WriteOpen(const Shared& shared, Room& room, StepMessage& step);
  void Blame(Request& request, Error error, Topic topic = Topic::kRequest);
  // The caller must hold a pointer of its own to the request.
  void Lose(const Shared& request);
  void KeepRemnant(const Shared& request);
  Shared TakeOldestRemnant();
  void PutOff(Request& request, Code refusal);

  const Recovery& recovery_;
  const Timer& timer_;
  Journal& journal_;
  Vocabularies vocabularies_;
  std::unordered_map<uint64_t, Shared> by_id_;
  std::unordered_map<uint64_t, Shared> by_wire_id_;
  std::deque<Shared> behind_;      // Those with changes to send, oldest first.
  std::vector<Shared> unsettled_;  // Those that the last step was to publish from.
  std::deque<OldId> old_ids_;
  size_t old_ids_sent_ = 0;      // The first so many are in the unanswered step.
  std::deque<Shared> remnants_;  // Oldest first.
  size_t remnant_bytes_ = 0;
  bool any_forecasts_ = false;  // Whether there have ever been.
  uint64_t last_wire_id_ = kBlankId;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace draftd::client::core
