#include "client/python/native/drafter.h"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "client/transport/lane_transport.h"

namespace draftd::python {
namespace {

using core::Client;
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
  for (;; RunSignalHandlers()) {
    const core::Deadline spell_end = std::min(deadline, Clock::now() + kSpell);
    const auto wait = [&](Client& client) { return client.WaitReady(spell_end); };
    const bool ready = Use(wait, /*may_wait=*/true);
    Report();
    if (ready || Use(std::mem_fn(&Client::refused)) || spell_end == deadline) return ready;
  }
}

std::shared_ptr<core::PendingStep> Drafter::Submit(std::span<const uint64_t> ids,
                                                   const core::DraftSettings& settings,
                                                   double deadline) {
  const Clock::time_point start = Clock::now();
  const core::Deadline end = start + FromSeconds(deadline);
  const core::Deadline until = Use([&](Client& client) { return client.SubmitWaitsUntil(end); });
  AwaitInSpells(until);
  return Use([&](Client& client) { return client.Submit(ids, settings, start, end); },
             /*may_wait=*/until > start);
}

const core::DraftColumns& Drafter::Collect(core::PendingStep& step) {
  AwaitInSpells(Use([&](Client& client) { return client.CollectWaitsUntil(step); }));
  return *Use([&](Client& client) { return &client.Collect(step); }, /*may_wait=*/true);
}

void Drafter::Shutdown(double timeout) {
  Use([&](Client& client) { client.Shutdown(Clock::now() + FromSeconds(timeout)); },
      /*may_wait=*/true);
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

void Drafter::AwaitInSpells(core::Deadline until) {
  for (bool done = false; !done && until > Clock::now() + kSpell; RunSignalHandlers()) {
    done =
        Use([](Client& client) { return client.Await(Clock::now() + kSpell); }, /*may_wait=*/true);
  }
}

}  // namespace draftd::python
