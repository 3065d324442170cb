#include "draftd/drafter.h"

#include <atomic>
#include <future>
#include <utility>

#include "client/src/breaker.h"
#include "client/src/from_wire.h"
#include "client/src/requests.h"
#include "draftd/session.h"

namespace draftd::client {

// The caller's own thread waits for a reply, with no hand-off. A reply that it will not wait for is
// left to a background thread, which has the session and the reply to itself until it is done.
class Drafter::Impl {
 public:
  Impl(Connection connection, DrafterOptions options)
      : options_(std::move(options)), session_(std::move(connection), options_.name) {
    Ready({});
  }

  ~Impl() {
    const Deadline deadline = Clock::now() + std::chrono::milliseconds(200);
    if (connected_ && Ready(deadline)) {
      Submit({}, {});
      if (Ready(deadline)) return;
    }
    stopping_ = true;
    if (background_.valid()) background_.wait();
    session_.Reset();
  }

  bool Ready(Deadline deadline) {
    if (!connected_ && Clock::now() >= connect_after_) {
      // Nothing that matters is sent until this empty step has been answered.
      connected_ = true;
      step_.Clear();
      Launch(Clock::now());
    }
    Settle(deadline);
    return connected_ && !in_flight_;
  }

  void Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows) {
    ++stats_.steps;
    const Deadline deadline = Clock::now() + options_.deadline;
    ids_.assign(ids.begin(), ids.end());
    // A step that nobody collected has until its own deadline.
    collectable_ = Ready(breaker_.tripped() ? Deadline() : deadline_);
    if (!collectable_) return;
    step_.Clear();
    requests_.Write(ids, rows, step_);
    Launch(deadline);
  }

  const std::vector<Draft>& Collect() {
    const bool sent = std::exchange(collectable_, false);
    const bool waits = sent && !breaker_.tripped();
    if (sent) Settle(waits ? deadline_ : Deadline());
    if (!sent || in_flight_ || !answered_) {
      stats_.skipped += waits ? 0 : 1;
      stats_.timeouts += waits && in_flight_ ? 1 : 0;
      no_drafts_.resize(ids_.size());
      return no_drafts_;
    }
    for (size_t row = 0; row < ids_.size(); ++row) {
      requests_.NoteDraft(ids_[row], reply_.drafts()[row].tokens.size());
    }
    return reply_.drafts();
  }

  Requests& requests() { return requests_; }
  const DrafterStats& stats() const { return stats_; }

 private:
  struct Arrival {
    absl::Status status;
    bool on_time;
  };

  void Launch(Deadline deadline) {
    session_.Start(step_);
    in_flight_ = true;
    answered_ = false;
    deadline_ = deadline;
  }

  // Takes in the reply that is owed, if it comes by the deadline.
  void Settle(Deadline deadline) {
    if (!in_flight_) return;
    if (!background_.valid()) {
      absl::Status status = session_.Await(reply_, deadline);
      if (!absl::IsDeadlineExceeded(status)) return Land({std::move(status), true});
      background_ = std::async(std::launch::async, [this] { return AwaitInBackground(); });
    } else if (background_.wait_until(deadline) == std::future_status::ready) {
      Land(background_.get());
    }
  }

  Arrival AwaitInBackground() {
    constexpr std::chrono::milliseconds kUntilLookingUp(20);
    absl::Status status;
    do {
      status = session_.Await(reply_, Clock::now() + kUntilLookingUp);
    } while (absl::IsDeadlineExceeded(status) && !stopping_ &&
             Clock::now() < deadline_ + options_.patience);
    return {status, Clock::now() <= deadline_};
  }

  void Land(const Arrival& arrival) {
    in_flight_ = false;
    answered_ = arrival.status.ok();
    if (!answered_) return Fail(arrival.status);
    if (!reply_.drafts().empty()) breaker_.Note(arrival.on_time);
    for (const v1::RowError& row : reply_.message().errors()) {
      if (row.section() == v1::RowError::SECTION_CLOSES) continue;
      ++stats_.row_errors;
      stats_.last_error = FromWire(row.error());
      if (row.section() == v1::RowError::SECTION_OPENS) {
        requests_.RefuseOpen(row.id(), stats_.last_error.code());
      } else if (row.section() != v1::RowError::SECTION_DRAFTS ||
                 absl::IsNotFound(stats_.last_error)) {
        requests_.Lose(row.id());
      }
    }
  }

  void Fail(const absl::Status& cause) {
    ++stats_.faults;
    stats_.last_error = cause;
    for (const v1::Open& open : step_.message().opens()) {
      // They may be what made the step too large.
      if (absl::IsResourceExhausted(cause)) requests_.RefuseOpen(open.id(), cause.code());
    }
    requests_.LoseAll(step_.message());
    session_.Reset();
    connected_ = false;
    connect_after_ = Clock::now() + options_.reconnect + requests_.Jitter(options_.reconnect);
  }

  const DrafterOptions options_;
  DrafterStats stats_;
  Requests requests_{options_, stats_};
  Breaker breaker_{options_.misses};
  Session session_;
  bool connected_ = false;
  Deadline connect_after_;

  // Of the last step that was sent.
  Step step_;
  Reply reply_;
  Deadline deadline_;
  bool in_flight_ = false;
  bool answered_ = false;

  // Of the last Submit.
  std::vector<uint64_t> ids_;
  bool collectable_ = false;
  std::vector<Draft> no_drafts_;

  std::atomic<bool> stopping_ = false;
  std::future<Arrival> background_;
};

Drafter::Drafter(Connection connection, DrafterOptions options)
    : impl_(std::make_unique<Impl>(std::move(connection), std::move(options))) {}
Drafter::~Drafter() = default;

bool Drafter::WaitReady(std::chrono::microseconds timeout) {
  return impl_->Ready(Clock::now() + timeout);
}

void Drafter::Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings) {
  impl_->requests().Open(id, tokens, settings);
}
void Drafter::Truncate(uint64_t id, int32_t length) { impl_->requests().Truncate(id, length); }
void Drafter::Append(uint64_t id, std::span<const int32_t> tokens) {
  impl_->requests().Append(id, tokens);
}
void Drafter::Close(uint64_t id) { impl_->requests().Close(id); }

void Drafter::Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows) {
  impl_->Submit(ids, rows);
}
const std::vector<Draft>& Drafter::Collect() { return impl_->Collect(); }
const DrafterStats& Drafter::stats() const { return impl_->stats(); }

}  // namespace draftd::client
