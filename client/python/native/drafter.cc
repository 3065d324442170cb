#include "client/python/native/drafter.h"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <utility>

#include "client/transport/lane_transport.h"

namespace draftd::python {
namespace {

using core::Clock;

// The longest that a wait puts off a KeyboardInterrupt.
constexpr std::chrono::milliseconds kSpell(50);

void RunSignalHandlers() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void AddCounts(const core::Counts& counts, nb::handle stats) {
  const std::pair<const char*, int64_t> named[] = {{"steps", counts.steps},
                                                   {"timeouts", counts.timeouts},
                                                   {"skipped", counts.skipped},
                                                   {"faults", counts.faults},
                                                   {"row_errors", counts.row_errors},
                                                   {"reopens", counts.reopens},
                                                   {"drafted_tokens", counts.drafted_tokens},
                                                   {"accepted_tokens", counts.accepted_tokens},
                                                   {"late_drafts", counts.late_drafts}};
  for (const auto& [name, count] : named) {
    if (count != 0) stats.attr(name) = nb::cast<int64_t>(stats.attr(name)) + count;
  }
}

}  // namespace

core::Duration FromSeconds(double seconds) {
  // Far from overflowing a deadline, and as good as for ever.
  constexpr double kLongest = 1e9;
  return std::chrono::duration_cast<core::Duration>(
      std::chrono::duration<double>(seconds > 0 ? std::min(seconds, kLongest) : 0));
}

Drafter::Drafter(std::string name, const core::Recovery& recovery, std::string transport,
                 std::string address, Hooks hooks)
    : transport_(std::move(transport)),
      address_(std::move(address)),
      hooks_(std::move(hooks)),
      per_process_(NewPerProcess()),
      client_(*per_process_->transport, std::move(name), recovery) {}

bool Drafter::WaitReady(double timeout) {
  const core::Deadline deadline = Clock::now() + FromSeconds(timeout);
  for (bool ready = false, refused = false;; RunSignalHandlers()) {
    const core::Deadline spell_end = std::min(deadline, Clock::now() + kSpell);
    Run(/*may_wait=*/true, [&] {
      ready = client_.WaitReady(spell_end);
      refused = client_.refused();
    });
    Report();
    if (ready || refused || spell_end == deadline) return ready;
  }
}

std::shared_ptr<core::PendingStep> Drafter::Submit(std::span<const uint64_t> ids,
                                                   const core::DraftSettings& settings,
                                                   double deadline) {
  const Clock::time_point start = Clock::now();
  const core::Deadline end = start + FromSeconds(deadline);
  const core::Deadline until =
      Use([&](core::Client& client) { return client.SubmitWaitsUntil(end); });
  AwaitInSpells(until);
  std::shared_ptr<core::PendingStep> step;
  Run(/*may_wait=*/until > start, [&] { step = client_.Submit(ids, settings, start, end); });
  return step;
}

const core::DraftColumns& Drafter::Collect(core::PendingStep& step) {
  AwaitInSpells(Use([&](core::Client& client) { return client.CollectWaitsUntil(step); }));
  const core::DraftColumns* drafts = nullptr;
  Run(/*may_wait=*/true, [&] { drafts = &client_.Collect(step); });
  return *drafts;
}

void Drafter::Shutdown(double timeout) {
  Run(/*may_wait=*/true, [&] { client_.Shutdown(Clock::now() + FromSeconds(timeout)); });
  per_process_->mailbox->End();
}

void Drafter::Report() {
  std::unique_lock lock(per_process().lock, std::try_to_lock);
  if (!lock) return;
  const core::Counts counts = std::exchange(client_.journal().counts, {});
  const std::vector<core::LogLine> lines = client_.journal().TakeLines();
  lock.unlock();
  AddCounts(counts, hooks_.stats);
  for (const core::LogLine& line : lines) {
    hooks_.log(line.is_warning(), line.headline(), static_cast<int32_t>(line.detail.code),
               BytesOf(line.detail.message));
  }
}

ProcessOwned<client::Relay> Drafter::StartRelay(const client::RelayBoard& board,
                                                client::Relay::Options options) {
  return ProcessOwned<client::Relay>(
      new client::Relay(client_, per_process().lock, board, options));
}

ProcessOwned<Drafter::PerProcess> Drafter::NewPerProcess() const {
  ProcessOwned<PerProcess> made(new PerProcess());
  made->transport = client::ChooseTransport(transport_, address_,
                                            std::make_unique<MailboxTransport>(made->mailbox));
  hooks_.start_carrier(made->mailbox);
  return made;
}

Drafter::PerProcess& Drafter::per_process() {
  if (per_process_.get_deleter().forked()) {
    per_process_ = NewPerProcess();
    client_.StartOver(*per_process_->transport);
  }
  return *per_process_;
}

// The client's lock is never held while waiting for the interpreter's, or a relay would wait too.
void Drafter::Run(bool may_wait, const std::function<void()>& work) {
  std::mutex& mutex = per_process().lock;
  if (!may_wait) {
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock) return work();
  }
  WithoutInterpreter([&] {
    const std::lock_guard lock(mutex);
    work();
  });
}

void Drafter::AwaitInSpells(core::Deadline until) {
  for (bool done = false; !done && until > Clock::now() + kSpell; RunSignalHandlers()) {
    Run(/*may_wait=*/true, [&] { done = client_.Await(Clock::now() + kSpell); });
  }
}

}  // namespace draftd::python
