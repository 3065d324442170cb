// Takes from the broker the corpora that this daemon's callers use.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <thread>

#include "server/fleet/connector.h"
#include "server/fleet/follower.h"

namespace draftd::fleet {

// What a drop means for the text that is not in a corpus. It is called on the receiver's thread.
class DropKeeper {
 public:
  virtual ~DropKeeper() = default;

  // The time of this daemon's latest drop that the broker does not have yet, or 0.
  virtual int64_t WaitingDrop(const std::string& topic) const = 0;
  // The corpus has lost that many tokens to a drop, which may be none.
  virtual void FinishDrop(const CorpusName& name, int64_t time, uint64_t removed_tokens) = 0;
  // The broker has text from before that drop.
  virtual void RepeatDrop(const CorpusName& name, int64_t time) = 0;
};

// A corpus that is up to date only listens for new messages, for which the broker keeps no state.
// Each names the one before it. When that shows a gap, and now and then in any case, the receiver
// asks the broker for its last message, and reads whatever it lacks. Thread-safe.
class Receiver {
 public:
  using Clock = Follower::Clock;

  // The references must outlive this.
  Receiver(const Options& options, const Connector& connector, CorpusStore& store, Totals& totals,
           DropKeeper& keeper);
  ~Receiver();

  // As Replicator::OnUse.
  void NoteUse(const CorpusKey& key);
  // Drops the corpus here, and takes no older text for it afterwards. Returns as CorpusStore::Drop.
  absl::Status Drop(const CorpusName& name, int64_t time);

  // For how long some corpus has not been known to be up to date.
  Clock::duration lag() const;
  size_t corpora() const { return corpus_count_; }

 private:
  // What other threads leave for the receiver's. The broker's client may hold it a little longer.
  struct Inbox;

  struct Entry {
    Follower follower;
    // The rest is used only by the thread.
    Nats::Subscription listening;
    std::optional<Clock::time_point> behind_since;
    Clock::time_point checked;
    PerStream<uint64_t> goal;  // The broker's last sequence, as of then.
    uint64_t last_drop = 0;
    PerStream<uint64_t> last_heard;  // The sequence of the latest text that has arrived.
    std::optional<Broker::Reader> reader;
    std::deque<Arrival> early;  // The latest that came while it was behind.
  };

  void Run();
  // Gives the corpus that has waited longest a turn at catching up.
  absl::Status TakeTurn();
  void IndexNewText();
  // Waits for the inbox, for at most that long, and then empties it.
  void ReadInbox(Clock::duration patience);
  // A server that wrongly takes itself for its cluster's leader announces messages that the stream
  // does not keep. Their sequences are then used again, so the corpus must read all anew.
  void StartOverIfSequenceIsReused(Entry& entry, const Arrival& arrival);
  void TakeArrival(Entry& entry, Arrival arrival);
  void UseBroker(std::shared_ptr<const Broker> broker);
  void Sweep();
  void FallBehind(const std::string& topic, Entry& entry);
  // Does a part of the catching up, and returns whether that was the last.
  absl::StatusOr<bool> CatchUp(const std::string& topic, Entry& entry);
  // Starts a reader on the first stream that is short of its goal. Returns whether there is none.
  absl::StatusOr<bool> StartReader(const std::string& topic, Entry& entry);
  absl::Status Check(const std::string& topic, Entry& entry);
  // Runs `change` on the entry's follower, and acts on what comes of that.
  void Update(Entry& entry, absl::FunctionRef<void(Follower&)> change);

  const Options& options_;
  const Connector& connector_;
  CorpusStore& store_;
  Totals& totals_;
  DropKeeper& keeper_;
  const std::shared_ptr<Inbox> inbox_;
  std::atomic<bool> stopping_ = false;
  std::atomic<Clock::time_point> behind_since_ = Clock::time_point::max();
  std::atomic<size_t> corpus_count_ = 0;

  // It guards the followers, and changes to the table. It is never held while waiting for the
  // broker.
  Mutex mutex_{kReceiverLock};
  std::map<std::string, Entry> entries_;  // By topic.
  // These are the thread's.
  std::shared_ptr<const Broker> broker_;
  std::deque<std::string> behind_;  // Topics.
  std::set<std::string> unindexed_;
  Clock::time_point next_sweep_;
  std::jthread thread_;
};

}  // namespace draftd::fleet
