#include "server/fleet/receiver.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "server/fleet/topic.h"

namespace draftd::fleet {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// The last message of a topic can be lost without a trace, so each is checked this often. With many
// corpora it is less often, to spare the broker.
constexpr seconds kCheckPeriod(5);
constexpr size_t kChecksPerSweep = 20;
constexpr size_t kMaxInboxBytes = 64 << 20;
constexpr size_t kMaxEarly = 64;

}  // namespace

struct Receiver::Inbox {
  // What does not fit leaves a gap, which is read later.
  void Add(Arrival arrival) {
    const MutexLock lock(mutex);
    if (bytes > kMaxInboxBytes) return;
    bytes += sizeof(arrival) + arrival.bytes.size();
    arrivals.push_back(std::move(arrival));
    changed.NotifyOne();
  }

  Mutex mutex;
  CondVar changed;
  std::vector<Arrival> arrivals ABSL_GUARDED_BY(mutex);
  size_t bytes ABSL_GUARDED_BY(mutex) = 0;
  std::map<CorpusName, CorpusKey> uses ABSL_GUARDED_BY(mutex);
};

Receiver::Receiver(const Options& options, const Connector& connector, CorpusStore& store,
                   Totals& totals, DropKeeper& keeper)
    : options_(options),
      connector_(connector),
      store_(store),
      totals_(totals),
      keeper_(keeper),
      inbox_(std::make_shared<Inbox>()) {
  for (const auto& corpus : store_.All()) NoteUse(corpus->key());
  thread_ = std::jthread([this] { Run(); });
}

Receiver::~Receiver() { stopping_ = true; }

void Receiver::NoteUse(const CorpusKey& key) {
  const MutexLock lock(inbox_->mutex);
  if (inbox_->uses.size() >= store_.max_corpora()) return;
  inbox_->uses.insert_or_assign(key.full_name(), key);
  inbox_->changed.NotifyOne();
}

absl::Status Receiver::Drop(const CorpusName& name, int64_t time) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(TopicOf(name));
  return found != entries_.end() ? found->second.follower.Drop(time)
                                 : store_.Drop(name.second, name.first);
}

Receiver::Clock::duration Receiver::lag() const {
  const Clock::time_point now = Clock::now();
  return now - std::min(now, behind_since_.load());
}

void Receiver::Run() {
  for (bool failed = false; !stopping_;) {
    const absl::Status status = Catching([&] {
      ReadInbox(broker_ && !behind_.empty() && !failed ? milliseconds(0) : milliseconds(50));
      if (auto broker = connector_.broker(); broker != broker_) UseBroker(std::move(broker));
      if (Clock::now() >= next_sweep_) Sweep();
      IndexNewText();
      return broker_ && !behind_.empty() ? TakeTurn() : absl::OkStatus();
    });
    failed = !status.ok();
    if (failed) options_.log(true, absl::StrCat("cannot read from the broker: ", status.message()));
  }
}

absl::Status Receiver::TakeTurn() {
  const std::string topic = behind_.front();
  Entry& entry = entries_.at(topic);
  const absl::StatusOr<bool> done = CatchUp(topic, entry);
  if (!done.ok()) entry.reader.reset();
  if (!done.value_or(false)) behind_.push_back(topic);
  behind_.pop_front();
  if (!done.value_or(false)) return done.status();
  entry.behind_since.reset();
  if (behind_.empty()) behind_since_ = Clock::time_point::max();
  unindexed_.insert(topic);
  for (Arrival& arrival : std::exchange(entry.early, {})) TakeArrival(entry, std::move(arrival));
  return absl::OkStatus();
}

// Otherwise the next step that uses the corpus would do it, too late for its own drafts.
void Receiver::IndexNewText() {
  for (const std::string& topic : std::exchange(unindexed_, {})) {
    const auto found = entries_.find(topic);
    const auto corpus = found == entries_.end() ? nullptr : found->second.follower.corpus();
    if (corpus) corpus->AwaitIndexed().IgnoreError();
  }
}

void Receiver::ReadInbox(Clock::duration patience) {
  std::vector<Arrival> arrivals;
  std::map<CorpusName, CorpusKey> uses;
  {
    Inbox& inbox = *inbox_;
    const MutexLock lock(inbox.mutex);
    if (inbox.arrivals.empty() && inbox.uses.empty()) {
      inbox.changed.WaitUntil(inbox.mutex, Clock::now() + patience);
    }
    arrivals.swap(inbox.arrivals);
    uses.swap(inbox.uses);
    inbox.bytes = 0;
  }
  for (const auto& [name, key] : uses) {
    const std::string topic = TopicOf(name);
    auto found = entries_.find(topic);
    if (found == entries_.end()) {
      // Corpora that exist are never turned away.
      if (entries_.size() >= store_.max_corpora() && !store_.Get(name)) continue;
      const MutexLock lock(mutex_);
      found = entries_.emplace(topic, Entry{{key, store_, options_, totals_}}).first;
      found->second.follower.NoteDrop(keeper_.WaitingDrop(topic));
    }
    Update(found->second,
           [&, &key = key](Follower& follower) { follower.NoteUse(key, Clock::now()); });
    if (!found->second.listening) FallBehind(topic, found->second);
  }
  corpus_count_ = entries_.size();
  for (Arrival& arrival : arrivals) {
    const auto found = entries_.find(arrival.topic);
    if (found == entries_.end()) continue;
    if (arrival.stream != Stream::kDrops) StartOverIfSequenceIsReused(found->second, arrival);
    TakeArrival(found->second, std::move(arrival));
  }
}

void Receiver::StartOverIfSequenceIsReused(Entry& entry, const Arrival& arrival) {
  const uint64_t last = std::exchange(entry.last_heard[arrival.stream], arrival.sequence);
  // After a purge, a message has none before it.
  const bool passes_over_last = arrival.previous != 0 && arrival.previous < last;
  if (arrival.sequence <= last || passes_over_last) {
    Update(entry, [&](Follower& follower) { follower.StartOver(arrival.stream); });
  }
}

void Receiver::TakeArrival(Entry& entry, Arrival arrival) {
  if (arrival.stream == Stream::kDrops) {
    Update(entry, [&](Follower& follower) { follower.TakeDrop(arrival); });
    return;
  }
  bool gap = entry.behind_since.has_value();
  Update(entry, [&](Follower& follower) {
    const uint64_t had = follower.sequence(arrival.stream);
    if (gap || arrival.sequence <= had || !follower.wanted(Clock::now())) return;
    gap = arrival.previous > had;
    if (!gap) follower.TakeText(arrival.stream, arrival);
  });
  if (!gap) {
    unindexed_.insert(arrival.topic);
    return;
  }
  FallBehind(arrival.topic, entry);
  if (entry.early.size() == kMaxEarly) entry.early.pop_front();
  entry.early.push_back(std::move(arrival));
}

void Receiver::UseBroker(std::shared_ptr<const Broker> broker) {
  for (auto& [topic, entry] : entries_) {
    entry.listening = nullptr;
    entry.reader.reset();
    entry.early.clear();
    entry.last_drop = 0;
    FallBehind(topic, entry);
  }
  broker_ = std::move(broker);
  // Their sequences may be those of a stream that is gone.
  const MutexLock lock(inbox_->mutex);
  inbox_->arrivals.clear();
}

void Receiver::Sweep() {
  const Clock::time_point now = Clock::now();
  next_sweep_ = now + seconds(1);
  std::vector<std::pair<Clock::time_point, const std::string*>> due;
  Clock::time_point earliest = Clock::time_point::max();
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [topic, entry] = *next++;
    bool wanted = false;
    Update(entry, [&](Follower& follower) { wanted = follower.wanted(now); });
    if (!wanted) {
      if (entry.behind_since) std::erase(behind_, topic);
      entry.listening = nullptr;
      const MutexLock lock(mutex_);
      entries_.erase(std::string(topic));
    } else if (entry.behind_since) {
      earliest = std::min(earliest, *entry.behind_since);
    } else if (now - entry.checked >= kCheckPeriod) {
      due.emplace_back(entry.checked, &topic);
    }
  }
  behind_since_ = earliest;
  std::ranges::sort(due);
  due.resize(std::min(due.size(), kChecksPerSweep));
  for (const auto& [checked, topic] : due) FallBehind(*topic, entries_.at(*topic));
}

void Receiver::FallBehind(const std::string& topic, Entry& entry) {
  if (entry.behind_since) return;
  entry.behind_since = Clock::now();
  behind_since_ = std::min(behind_since_.load(), *entry.behind_since);
  behind_.push_back(topic);
}

absl::StatusOr<bool> Receiver::CatchUp(const std::string& topic, Entry& entry) {
  if (!entry.reader) {
    DRAFTD_RETURN_IF_ERROR(Check(topic, entry));
    DRAFTD_ASSIGN_OR_RETURN(const bool done, StartReader(topic, entry));
    if (done) return true;
  }
  const Stream stream = entry.reader->stream;
  DRAFTD_ASSIGN_OR_RETURN(const std::vector<Stored> read, broker_->Read(*entry.reader));
  for (const Stored& stored : read) {
    Update(entry, [&](Follower& follower) {
      if (entry.reader) follower.TakeText(stream, stored);
    });
  }
  if (!entry.reader || !entry.reader->at_end) return false;
  entry.reader.reset();
  if (read.empty()) {
    DRAFTD_RETURN_IF_ERROR(CheckEarlyEnd(*broker_, stream, topic, entry.goal[stream]));
  }
  if (read.empty() || read.back().sequence < entry.goal[stream]) return false;
  return StartReader(topic, entry);
}

absl::StatusOr<bool> Receiver::StartReader(const std::string& topic, Entry& entry) {
  for (const Stream stream : kStreamsOfText) {
    uint64_t sequence = 0;
    bool wanted = false;
    Update(entry, [&](Follower& follower) {
      sequence = follower.sequence(stream);
      wanted = follower.wanted(Clock::now());
    });
    if (sequence >= entry.goal[stream] || !wanted) continue;
    DRAFTD_ASSIGN_OR_RETURN(entry.reader, broker_->StartReading(stream, topic, sequence));
    return false;
  }
  return true;
}

// It listens first, so that nothing can fall between the answers and the news.
absl::Status Receiver::Check(const std::string& topic, Entry& entry) {
  if (!entry.listening) {
    DRAFTD_ASSIGN_OR_RETURN(entry.listening,
                            broker_->Listen(topic, std::bind_front(&Inbox::Add, inbox_)));
  }
  DRAFTD_ASSIGN_OR_RETURN(const Stored drop, broker_->Last(Stream::kDrops, topic));
  for (const Stream stream : kStreamsOfText) {
    DRAFTD_ASSIGN_OR_RETURN(const Stored last, broker_->Last(stream, topic));
    entry.goal[stream] = last.sequence;
  }
  entry.checked = Clock::now();
  Update(entry, [&](Follower& follower) {
    follower.UseStreams(broker_->stream_ids());
    if (std::exchange(entry.last_drop, drop.sequence) != drop.sequence && drop.sequence != 0) {
      follower.TakeDrop(drop);
    }
    for (const Stream stream : kStreamsOfText) {
      // The broker has lost messages, and will use their sequences again.
      if (entry.goal[stream] < follower.sequence(stream)) follower.StartOver(stream);
    }
  });
  return absl::OkStatus();
}

void Receiver::Update(Entry& entry, absl::FunctionRef<void(Follower&)> change) {
  Follower::Events all;
  CorpusName name;
  int64_t dropped_at = 0;
  {
    const MutexLock lock(mutex_);
    Follower& follower = entry.follower;
    const auto refresh = [&] {
      const Follower::Events events = follower.Refresh(Clock::now());
      all.dropped |= events.dropped;
      all.dropped_tokens += events.dropped_tokens;
      all.met_dropped_text |= events.met_dropped_text;
      if (!events.went_back) return;
      entry.reader.reset();
      FallBehind(TopicOf(follower.key().full_name()), entry);
    };
    refresh();
    change(follower);
    refresh();
    if (!all.dropped && !all.met_dropped_text) return;
    name = follower.key().full_name();
    dropped_at = follower.dropped_at();
  }
  if (all.dropped) keeper_.FinishDrop(name, dropped_at, all.dropped_tokens);
  if (all.met_dropped_text) keeper_.RepeatDrop(name, dropped_at);
}

}  // namespace draftd::fleet
