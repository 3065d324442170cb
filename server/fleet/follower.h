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
  uint64_t sequence(Stream stream) const { return sequences_[stream]; }
  // Null if there is none.
  std::shared_ptr<Corpus> corpus() const { return store_.Get(key_.full_name()); }

  // A caller has named the corpus. If there is none yet, it will be made for that tokenizer.
  void NoteUse(const CorpusKey& key, Clock::time_point now);
  // Whether there is a corpus, or has lately been a caller that wants one.
  bool wanted(Clock::time_point now) const { return !filled_.expired() || now < wanted_until_; }

  // Sets the streams that messages will come from.
  void UseStreams(const PerStream<uint64_t>& ids);
  void StartOver(Stream stream);
  void NoteDrop(int64_t time);
  // For this daemon's own drop, which removes all that is here. Returns as CorpusStore::Drop.
  absl::Status Drop(int64_t time);
  int64_t dropped_at() const { return dropped_at_; }

  struct Events {
    bool dropped = false;  // It has learned of a drop, or removed text for one.
    uint64_t dropped_tokens = 0;
    bool met_dropped_text = false;  // In a stream, from which it should have gone.
    bool went_back = false;         // It needs messages again that it has had.
  };
  // Takes in what has happened to the corpus here, and removes what is older than the last drop.
  // Returns what has come about since the last call.
  Events Refresh(Clock::time_point now);

  // Any bytes will do. Those that are of no use are counted.
  void TakeText(Stream stream, const Stored& stored);
  void TakeDrop(const Stored& stored);

 private:
  // One whose last message has yet to come.
  struct PendingLoad {
    std::shared_ptr<CorpusLoad> load;  // Null once it has been given up.
    Stream stream;
    uint64_t first_sequence;
    int64_t time;
    Clock::time_point last_heard;
    bool wants_room;  // It was given up for lack of memory, and will be read again.
  };

  void StartOver();
  void Reconcile();
  void SavePosition() const;
  absl::Status StorePublished(const Message& message);
  absl::Status StoreLoaded(const Message& message, Stream stream, uint64_t sequence);
  // Once the load is whole, it commits it and lets go of it.
  absl::Status AddToLoad(const Message& message, PendingLoad& pending);
  void PassOver(const absl::Status& cause);

  CorpusKey key_;
  CorpusStore& store_;
  const Options& options_;
  Totals& totals_;
  Clock::time_point wanted_until_;
  PerStream<uint64_t> stream_ids_;
  PerStream<uint64_t> sequences_;
  int64_t dropped_at_ = 0;
  Events events_;
  std::weak_ptr<Corpus> filled_;  // The corpus that has what `sequences_` says.
  bool had_corpus_ = false;
  std::map<uint64_t, PendingLoad> loads_;  // By writer.
  // For the loads that want room. The pause grows, since each attempt may evict published text.
  Clock::time_point next_attempt_ = Clock::time_point::max();
  Clock::duration pause_ = std::chrono::seconds(1);
};

}  // namespace draftd::fleet
