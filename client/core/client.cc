#include "client/core/client.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "base/random_id.h"
#include "client/core/too_old.h"

namespace draftd::client::core {
namespace {

// More than a step's header, and the tags and lengths of its columns, can take.
constexpr size_t kHeaderBytes = 512;
// The longest pause between attempts to connect, as a multiple of the first.
constexpr int kMostReconnectTimes = 10;

template <typename... Values>
std::string Format(const char* format, Values... values) {
  char text[160];
  std::snprintf(text, sizeof(text), format, values...);
  return text;
}

double Milliseconds(Duration time) {
  return std::chrono::duration<double, std::milli>(time).count();
}

// Trying again at once would get the same answer.
bool IsRefusal(Code code) {
  return code == Code::kUnauthenticated || code == Code::kPermissionDenied ||
         code == Code::kInvalidArgument || code == Code::kFailedPrecondition;
}

}  // namespace

Client::Client(Transport& transport, std::string name, const Recovery& recovery, Timer& timer)
    : name_(std::move(name)), recovery_(recovery), timer_(timer) {
  StartOver(transport);
  worth_waiting_for_ = false;
}

void Client::StartOver(Transport& transport) {
  transport_ = &transport;
  id_ = name_ + Format("-%016" PRIx64, RandomId());
  requests_.StartOver();
  requests_.LeaveOutputToParent();
  Disconnect();
  if (connect_after_ == Deadline::max()) return;
  Greet();
  worth_waiting_for_ = true;
}

bool Client::WaitReady(Deadline deadline) {
  while (!Ready(deadline)) {
    if (refused_ || timer_.Now() >= deadline) return false;
    timer_.SleepUntil(std::min(deadline, connect_after_));
  }
  return true;
}

std::shared_ptr<PendingStep> Client::Submit(std::span<const uint64_t> ids,
                                            const DraftSettings& settings, Clock::time_point start,
                                            Deadline deadline) {
  ++journal_.counts.steps;
  auto step = std::make_shared<PendingStep>();
  step->ids_.assign(ids.begin(), ids.end());
  step->start_ = start;
  step->deadline_ = deadline;
  const Deadline until = SubmitWaitsUntil(deadline);
  const bool ready = Ready(until);
  worth_waiting_for_ = false;
  if (!ready) {
    if (reply_owed_ && until == deadline) step->state_ = PendingStep::State::kWaitedToSend;
    return step;
  }
  DraftSettings sent = settings;
  WriteStep(ids, sent);
  Send({}, sent);
  give_up_at_ = std::max(give_up_at_, deadline + recovery_.patience);
  step->state_ = PendingStep::State::kSent;
  return in_flight_ = step;
}

const DraftColumns& Client::Collect(PendingStep& step) {
  using State = PendingStep::State;
  if (step.collected_) return step.drafts_;
  const bool waits = !breaker_.tripped();
  if (step.state_ == State::kSent) Await(CollectWaitsUntil(step));
  step.collected_ = true;
  step.drafts_.Pad(step.ids_.size());
  if (step.state_ == State::kAnswered) {
    for (size_t row = 0; row < step.ids_.size(); ++row) {
      requests_.NoteDraft(step.ids_[row], step.drafts_.counts[row]);
    }
  } else if (step.state_ == State::kNotSent || !waits) {
    ++journal_.counts.skipped;
  } else if (step.state_ != State::kFailed) {
    ++journal_.counts.timeouts;
  }
  return step.drafts_;
}

bool Client::SendAhead(std::span<const uint64_t> ids) {
  if (!Ready({})) return false;
  message_.Clear();
  requests_.WriteChanges(ids, RoomBeside(0), message_);
  if (message_.rows() == 0) return true;
  Send({});
  worth_waiting_for_ = true;
  return true;
}

void Client::Shutdown(Deadline deadline) {
  connect_after_ = Deadline::max();
  for (bool last = false; Ready(deadline) && !last;) {
    message_.Clear();
    requests_.WriteChanges({}, RoomBeside(0), message_);
    last = !requests_.has_unsent_changes() || message_.rows() == 0;
    Send({.last = last});
  }
  transport_->Close();
  Disconnect();
  refused_ = true;
}

Deadline Client::SubmitWaitsUntil(Deadline deadline) const {
  if (breaker_.tripped()) return {};
  if (worth_waiting_for_) return deadline;
  // A step that nobody has collected has until its own deadline.
  return in_flight_ ? std::min(deadline, in_flight_->deadline_) : Deadline();
}

Deadline Client::CollectWaitsUntil(const PendingStep& step) const {
  return &step == in_flight_.get() && !breaker_.tripped() ? step.deadline_ : Deadline();
}

bool Client::Await(Deadline deadline) {
  while (reply_owed_) {
    const Arrival arrival = transport_->Receive(reply_bytes_, std::min(deadline, give_up_at_));
    if (arrival.replied) {
      TakeReply(arrival.time);
    } else if (!arrival.timed_out()) {
      Fail(arrival.error);
    } else if (timer_.Now() >= give_up_at_) {
      Fail({Code::kDeadlineExceeded, "the daemon has stopped answering"});
    } else {
      return false;
    }
  }
  return true;
}

bool Client::Ready(Deadline deadline) {
  if (phase_ == Phase::kDown && timer_.Now() >= connect_after_) Greet();
  return Await(deadline) && phase_ == Phase::kUp;
}

// Nothing that matters is sent until this empty step has been answered.
void Client::Greet() {
  phase_ = Phase::kGreeting;
  refused_ = false;
  message_.Clear();
  Send({.want_limits = true});
}

StepLimits Client::RoomBeside(size_t draft_bytes) const {
  return {limits_.rows, limits_.bytes - std::min(limits_.bytes, kHeaderBytes + draft_bytes)};
}

// Cuts `settings` down to the rows that it asks drafts for.
void Client::WriteStep(std::span<const uint64_t> ids, DraftSettings& settings) {
  const auto draft_bytes = [&](size_t rows) {
    return rows * sizeof(uint64_t) + settings.First(rows).bytes();
  };
  size_t rows = std::min(ids.size(), limits_.rows);
  // An eighth is kept for the changes, without which no row would get a draft.
  while (rows > 0 && RoomBeside(draft_bytes(rows)).bytes < limits_.bytes / 8) rows /= 2;
  if (rows < ids.size()) {
    journal_.RowError({Code::kResourceExhausted,
                       Format("only the first %zu of %zu rows fit the daemon's limits on a step",
                              rows, ids.size())});
  }
  message_.Clear();
  requests_.WriteChanges(ids.first(rows), RoomBeside(draft_bytes(rows)), message_);
  for (const uint64_t id : ids.first(rows)) message_.Draft(requests_.WireId(id));
  settings = settings.First(rows);
}

void Client::Send(StepMessage::Header header, const DraftSettings& settings) {
  header.client_id = id_;
  header.sequence = ++sequence_;
  if (phase_ == Phase::kUp) last_step_ = sequence_;
  reply_owed_ = true;
  give_up_at_ = timer_.Now() + recovery_.patience;
  transport_->Send(message_.Serialize(header, settings));
}

void Client::TakeReply(Clock::time_point time) {
  Reply reply;
  if (const Error error = reply.Parse(reply_bytes_, sequence_, message_.draft_rows());
      !error.ok()) {
    return Fail(error);
  }
  reply_owed_ = false;
  if (phase_ == Phase::kGreeting) return TakeGreeting(reply);
  worth_waiting_for_ = false;
  for (const RowError& row : reply.errors) requests_.Repair(row);
  for (const RowError& row : reply.grammar_errors) requests_.NoteGrammarError(row);
  requests_.Settle(/*applied=*/true);
  if (const auto step = std::exchange(in_flight_, nullptr)) {
    TakeDrafts(*step, std::move(reply.drafts), time);
  }
}

void Client::TakeGreeting(const Reply& reply) {
  if (!reply.limits) return Fail(TooOldError());
  if (std::exchange(instance_id_, reply.instance_id) != reply.instance_id) {
    requests_.StartOver();
    limits_ = *reply.limits;
  }
  requests_.Settle(/*applied=*/reply.last_change == last_step_);
  if (transport_->negotiating()) return Greet();
  phase_ = Phase::kUp;
  failures_ = 0;
  said_too_old_ = false;
  journal_.Log(Topic::kConnected, {Code::kOk, "steps go " + transport_->route()});
}

void Client::TakeDrafts(PendingStep& step, DraftColumns drafts, Clock::time_point time) {
  const bool on_time = time <= step.deadline_;
  if (!step.ids_.empty()) breaker_.Note(on_time);
  if (!step.collected_) {
    step.state_ = PendingStep::State::kAnswered;
    step.drafts_ = std::move(drafts);
    return;
  }
  journal_.counts.late_drafts += std::ssize(drafts.counts) - std::ranges::count(drafts.counts, 0);
  if (on_time) return;
  journal_.Log(Topic::kLate, {Code::kDeadlineExceeded,
                              Format("the daemon took %.3g ms, and the deadline is %.3g ms",
                                     Milliseconds(time - step.start_),
                                     Milliseconds(step.deadline_ - step.start_))});
}

void Client::Fail(const Error& cause) {
  ++journal_.counts.faults;
  if (cause != TooOldError()) {
    journal_.Log(phase_ == Phase::kUp ? Topic::kLost : Topic::kUnreachable, cause);
  } else if (!std::exchange(said_too_old_, true)) {
    journal_.Log(Topic::kTooOld, cause);
  }
  refused_ = phase_ == Phase::kGreeting && IsRefusal(cause.code);
  journal_.last_error = cause;
  HangUp();
  // Each attempt takes milliseconds of the caller's cores, or of its interpreter.
  failures_ = std::min(failures_ + 1, kMostReconnectTimes);
  const Duration pause = failures_ * recovery_.reconnect + requests_.Jitter(recovery_.reconnect);
  connect_after_ = std::max(connect_after_, timer_.Now() + pause);
}

void Client::HangUp() {
  requests_.LoseAll();
  transport_->Close();
  Disconnect();
}

void Client::Disconnect() {
  if (in_flight_) std::exchange(in_flight_, nullptr)->state_ = PendingStep::State::kFailed;
  phase_ = Phase::kDown;
  reply_owed_ = worth_waiting_for_ = false;
}

}  // namespace draftd::client::core
