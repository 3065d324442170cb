// The client core: all that the C++ and the Python Drafter have in common.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/core/breaker.h"
#include "client/core/requests.h"
#include "client/core/transport.h"

namespace draftd::client::core {

// A step that has been submitted. It stays valid whatever its Client does next, so one step's
// drafts can never be taken for another's.
class PendingStep {
 private:
  friend class Client;
  enum class State : uint8_t { kNotSent, kWaitedToSend, kSent, kAnswered, kFailed };

  State state_ = State::kNotSent;
  bool collected_ = false;
  std::vector<uint64_t> ids_;
  Clock::time_point start_;
  Deadline deadline_;
  DraftColumns drafts_;
};

// Keeps a daemon up to date with an engine's requests, and gets their drafts.
//
// Whatever the daemon does, no call waits past the deadline that it is given. At most one step is
// ever unanswered: while it is, later ones are not sent, and their tokens go with the next that is.
// It does no I/O of its own, and starts no thread. Not thread-safe.
class Client {
 public:
  // Starts to connect. The transport and the timer must outlive this.
  Client(Transport& transport, std::string name, const Recovery& recovery,
         Timer& timer = real_time);

  // For a forked child: goes on as a new client, with a transport of its own, and never touches the
  // old one. The next step may spend its time on connecting.
  void StartOver(Transport& transport);

  // Changes to these go out with the next step.
  Requests& requests() { return requests_; }
  Journal& journal() { return journal_; }
  const std::string& id() const { return id_; }
  // Of the last step that was sent.
  uint64_t sequence() const { return sequence_; }
  // Those of the daemon that it last reached.
  const StepLimits& limits() const { return limits_; }
  bool on_lane() const { return transport_->on_lane(); }

  // Waits until the daemon is there and has answered all that it was sent. It gives up early if the
  // daemon has turned this client away, or after Shutdown; `refused` then says so.
  bool WaitReady(Deadline deadline);
  bool refused() const { return refused_; }
  // Leaves a daemon that is about to be replaced, which is no fault. The next call connects again.
  void HangUp();

  // Sends all changes, and asks for a draft for each id.
  std::shared_ptr<PendingStep> Submit(std::span<const uint64_t> ids, const DraftSettings& settings,
                                      Clock::time_point start, Deadline deadline);
  // One draft for each id, empty at worst. They last as long as the step.
  const DraftColumns& Collect(PendingStep& step);

  // Sends changes, and opens those of `ids` that are not open, so that the step which drafts for
  // them has less to do. It does not wait, and returns false if the daemon is not ready for them.
  bool SendAhead(std::span<const uint64_t> ids);
  // Has the daemon stay awake for the next step, if the transport can ask that.
  void ExpectStep() { transport_->ExpectStep(); }

  // Sends the last changes and ends the lease, as far as that can be done in time. No later step is
  // sent.
  void Shutdown(Deadline deadline);

  // For a caller that must wait in short spells. The first two say until when Submit and Collect
  // would wait. Await does that waiting, and returns whether no reply is owed any more.
  Deadline SubmitWaitsUntil(Deadline deadline) const;
  Deadline CollectWaitsUntil(const PendingStep& step) const;
  bool Await(Deadline deadline);

 private:
  enum class Phase : uint8_t { kDown, kGreeting, kUp };

  // Connects if it is time to, and waits for what is owed. Returns whether a step can be sent.
  bool Ready(Deadline deadline);
  void Greet();
  StepLimits RoomBeside(size_t draft_bytes) const;
  void WriteStep(std::span<const uint64_t> ids, DraftSettings& settings);
  void Send(StepMessage::Header header, const DraftSettings& settings = {});
  void TakeReply(Clock::time_point time);
  void TakeGreeting(const Reply& reply);
  void TakeDrafts(PendingStep& step, DraftColumns drafts, Clock::time_point time);
  void Fail(const Error& cause);
  // Forgets the stream, without touching the transport.
  void Disconnect();

  Transport* transport_;
  const std::string name_;
  const Recovery recovery_;
  Timer& timer_;
  Journal journal_{timer_};
  Requests requests_{recovery_, timer_, journal_};
  Breaker breaker_{recovery_.misses};
  std::string id_;
  uint64_t sequence_ = 0;
  uint64_t last_step_ = 0;  // The sequence of the last that was not a greeting.

  Phase phase_ = Phase::kDown;
  Deadline connect_after_;
  // These two are since it was last connected.
  int failures_ = 0;
  bool said_too_old_ = false;
  bool refused_ = false;
  uint64_t instance_id_ = 0;
  StepLimits limits_;

  // Of the last message that was sent.
  StepMessage message_;
  bool reply_owed_ = false;
  Deadline give_up_at_;
  std::shared_ptr<PendingStep> in_flight_;  // Null unless Submit sent it.
  bool worth_waiting_for_ = false;          // Even for a step that comes after it.
  std::string reply_bytes_;
};

}  // namespace draftd::client::core
