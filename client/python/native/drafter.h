// The client core as Python uses it. draftd.Drafter converts the arguments, and documents the
// calls.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/process_owned.h"
#include "client/core/client.h"
#include "client/python/native/interpreter.h"
#include "client/python/native/mailbox.h"
#include "client/relay/relay.h"

namespace draftd::python {

core::Duration FromSeconds(double seconds);

// Python code runs only between calls into the core, so no exception or signal handler can find a
// step half done. All methods need the interpreter's lock.
class Drafter {
 public:
  struct Hooks {
    nb::object start_carrier;  // Starts the thread that serves a Mailbox.
    nb::object stats;          // Counts are added to its attributes.
    nb::object log;            // Takes whether it is a warning, a headline, a code and a message.
  };

  Drafter(std::string name, const core::Recovery& recovery, std::string transport,
          std::string address, Hooks hooks);

  // Calls work(client), and returns its result. The client's lock is never held while waiting for
  // the interpreter's, or a relay would wait too.
  template <typename Work>
  auto Use(Work work, bool may_wait = false) {
    std::mutex& mutex = per_process().lock;
    if (!may_wait) {
      if (const std::unique_lock lock(mutex, std::try_to_lock); lock) return work(client_);
    }
    return WithoutInterpreter([&] {
      const std::lock_guard lock(mutex);
      return work(client_);
    });
  }

  bool WaitReady(double timeout);
  std::shared_ptr<core::PendingStep> Submit(std::span<const uint64_t> ids,
                                            const core::DraftSettings& settings, double deadline);
  const core::DraftColumns& Collect(core::PendingStep& step);
  void Shutdown(double timeout);

  // Passes the core's counts and lines on to the hooks. It does nothing while a relay is in a step.
  void Report();

  // It must be destroyed before this.
  ProcessOwned<client::Relay> StartRelay(const client::RelayBoard& board,
                                         client::Relay::Options options);

 private:
  // What a forked child makes anew.
  struct PerProcess {
    std::mutex lock;  // Of the client, which a relay's thread may be using.
    std::shared_ptr<Mailbox> mailbox = std::make_shared<Mailbox>();
    std::unique_ptr<core::Transport> transport;
  };

  ProcessOwned<PerProcess> NewPerProcess() const;
  PerProcess& per_process();
  // Waits for the reply that is owed, in spells between which Python's signal handlers run. It
  // leaves the last spell to the caller.
  void AwaitInSpells(core::Deadline until);

  const std::string transport_;
  const std::string address_;
  const Hooks hooks_;
  ProcessOwned<PerProcess> per_process_;
  core::Client client_;
};

}  // namespace draftd::python
