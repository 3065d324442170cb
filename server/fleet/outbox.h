// Sends the text that this daemon's requests publish to the broker, behind their steps' backs.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <thread>

#include "server/fleet/connector.h"
#include "server/fleet/message.h"

namespace draftd::fleet {

// Thread-safe. One message is on its way at a time, and is sent again until the broker has it.
// Whatever a corpus gains meanwhile goes into its next one, so messages grow by themselves.
class Outbox {
 public:
  // All three must outlive this.
  Outbox(const Options& options, const Connector& connector, Totals& totals)
      : options_(options), connector_(connector), totals_(totals) {}
  // Sends what is left, for as long as the broker takes it promptly.
  ~Outbox();

  // As Replicator::OnPublish. If too much is waiting, the text is counted and given up.
  void Add(const CorpusKey& key, const Stamp& stamp, const CorpusText& text, size_t lines);
  // Forgets a corpus's text that was made before a drop. A message that is on its way is not sent
  // again. Returns how many tokens were waiting.
  uint64_t Forget(const CorpusName& name, int64_t time);

 private:
  // Waits for a message. Nothing, once it is time to stop.
  std::optional<Message> Take();
  void Run();
  // Returns whether it has sent it. It does not if the broker has a later drop.
  static absl::StatusOr<bool> Send(const Broker& broker, Message& message);
  void Release(const Message& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  const Connector& connector_;
  Totals& totals_;
  Mutex mutex_;
  CondVar changed_;
  std::map<CorpusName, std::deque<Message>> waiting_ ABSL_GUARDED_BY(mutex_);
  CorpusName last_ ABSL_GUARDED_BY(mutex_);  // Corpora take turns.
  // The time of that corpus's latest drop since its message was taken.
  int64_t last_dropped_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stalled_ ABSL_GUARDED_BY(mutex_) = false;  // Whether the last attempt to send has failed.
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<std::chrono::steady_clock::time_point> stop_by_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_{[this] { Run(); }};
};

}  // namespace draftd::fleet
