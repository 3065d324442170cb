// Brings one corpus into line with its messages. It does no I/O.
#pragma once

#include <chrono>
#include <map>
#include <memory>

#include "server/corpus/store.h"
#include "server/fleet/broker.h"
#include "server/fleet/message.h"

namespace draftd::fleet {

// Messages must be given in their stream's order, but any may come again. Not thread-safe.
class Follower {
 public:
  using Clock = std::chrono::steady_clock;

  // The last three must outlive this.
  Follower(CorpusKey key, CorpusStore& store, const Options& options, Totals& totals)
      : key_(std::move(key)), store_(store), options_(options), totals_(totals) {}

  const CorpusKey& key() const { return key_; }
  // Of the last message that it has taken.
  uint64_t sequence() const { return position_.sequence; }
  // Null if there is none.
  std::shared_ptr<Corpus> corpus() const { return store_.Get(key_.full_name()); }

  // A caller has named the corpus. If there is none yet, it will be made for that tokenizer.
  void NoteUse(const CorpusKey& key, Clock::time_point now);
  // Whether there is a corpus, or has lately been a caller that wants one.
  bool wanted(Clock::time_point now) const { return !filled_.expired() || now < wanted_until_; }

  // Sets the stream that messages will come from.
  void UseStream(uint64_t stream);
  void StartOver();
  void NoteDrop(int64_t time);

  struct Events {
    bool dropped = false;       // It has dropped the corpus.
    bool started_over = false;  // It needs its messages from the first on.
  };
  // Takes in what has happened to the corpus here, and drops it if it is older than the last drop.
  // Returns what has come about since the last call.
  Events Refresh(Clock::time_point now);

  // Any bytes will do. Those that are of no use are counted.
  void TakeText(const Stored& stored);
  void TakeDrop(const Stored& stored);

 private:
  // One whose last message has yet to come.
  struct PendingLoad {
    std::shared_ptr<CorpusLoad> load;  // Null once it has been given up.
    uint64_t first_sequence;
    Clock::time_point last_heard;
  };

  void Reconcile();
  absl::Status StorePublished(const Message& message);
  absl::Status StoreLoaded(const Message& message, uint64_t sequence);
  void PassOver(const absl::Status& cause);

  CorpusKey key_;
  CorpusStore& store_;
  const Options& options_;
  Totals& totals_;
  Clock::time_point wanted_until_;
  StreamPosition position_;
  int64_t dropped_at_ = 0;
  Events events_;
  std::weak_ptr<Corpus> filled_;  // The corpus that has what `position_` says.
  bool had_corpus_ = false;
  std::map<uint64_t, PendingLoad> loads_;  // By writer.
};

}  // namespace draftd::fleet
