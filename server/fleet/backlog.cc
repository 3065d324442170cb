#include "server/fleet/backlog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "proto/corpus_file/lines.h"

namespace draftd::fleet {
namespace {

// Drops take none, so that no load keeps one out.
size_t BytesTaken(const Change& change) {
  constexpr size_t kLeast = 4096;
  return change.header().drop() ? 0 : kLeast + change.header().load_lines() * sizeof(StoredLine);
}

}  // namespace

struct Backlog::Item {
  Item(Change waiting, std::string file)
      : change(std::move(waiting)), topic(TopicOf(change.header())), path(std::move(file)) {}

  Change change;  // It is the caller's until `queued` is set, and then the thread's.
  const std::string topic;
  const std::string path;  // Empty if it is to have no file.
  Clock::time_point due;   // The thread's.
  // These two are guarded by the backlog's lock.
  Items::iterator place;
  bool queued = false;
  std::atomic<bool> removed = false;  // It is set under that lock.
  std::atomic<bool> sending = false;
  // It keeps the file from appearing once it has been removed.
  Mutex file_mutex;
  bool saved = false;
};

Backlog::Backlog(const Options& options, const Connector& connector, Totals& totals,
                 size_t max_lines, std::vector<SavedChange> saved)
    : options_(options), connector_(connector), totals_(totals), max_lines_(max_lines) {
  for (SavedChange& one : saved) {
    const std::shared_ptr<Item> item = List(std::move(one.change), std::move(one.path));
    item->saved = true;
    Enqueue(*item);
    // Earlier releases kept such loads, and so may a daemon that was killed during a drop.
    if (const Message& header = item->change.header(); header.drop()) {
      ForgetLoads(item->topic, header.time()).IgnoreError();
    }
  }
  thread_.emplace(std::chrono::milliseconds(100), [this] { SendSome(); });
}

Backlog::~Backlog() {
  stopping_ = true;
  thread_.reset();
  Items left;
  {
    const MutexLock lock(mutex_);
    left.swap(items_);
  }
  for (const std::shared_ptr<Item>& item : left) {
    if (const absl::Status status = Save(*item); !status.ok()) {
      options_.log(true,
                   absl::StrCat("a load or a drop will not reach the broker: ", status.message()));
    }
  }
}

absl::StatusOr<Outcome> Backlog::Submit(Change change, absl::FunctionRef<absl::Status()> apply,
                                        const Broker* broker) {
  std::string path = BacklogPath(options_.state_folder, change);
  const std::shared_ptr<Item> item = List(std::move(change), std::move(path));
  // Otherwise a crash could leave the text gone here, and about to come back from the broker.
  if (item->change.header().drop()) Save(*item).IgnoreError();
  if (absl::Status applied = Catching(apply); !applied.ok()) {
    Remove(*item).IgnoreError();
    return applied;
  }
  // A caller waits this long at most, and the rest is sent behind its back.
  const absl::Status sent = broker != nullptr
                                ? Send(*item, *broker, Clock::now() + std::chrono::seconds(10))
                                : absl::UnavailableError("");
  if (sent.ok()) return Outcome::kStored;
  const bool no_room = absl::IsResourceExhausted(sent) && !item->change.header().drop();
  if (no_room || !HasRoomFor(*item)) {
    Remove(*item).IgnoreError();
    totals_.unsent_tokens += item->change.tokens();
    options_.log(true, absl::StrCat("a load will not reach the broker: ",
                                    no_room ? sent.message() : "too much is waiting for it"));
    return Outcome::kRefused;
  }
  if (broker != nullptr) LogFailure(sent);
  const absl::Status saved = Save(*item);
  Enqueue(*item);
  if (saved.ok()) return Outcome::kQueued;
  return NotYetOnDisk(saved);
}

void Backlog::RepeatDrop(const CorpusName& name, int64_t time) {
  const auto will_do = [&, topic = TopicOf(name)](const std::shared_ptr<Item>& item) {
    const Message& header = item->change.header();
    return item->topic == topic && header.drop() && header.time() >= time && !item->sending;
  };
  {
    const MutexLock lock(mutex_);
    if (std::ranges::any_of(items_, will_do)) return;
  }
  Enqueue(*List(Change::Drop(name, time), ""));
}

absl::StatusOr<uint64_t> Backlog::ForgetLoads(const std::string& topic, int64_t time) {
  Items older;
  {
    const MutexLock lock(mutex_);
    std::ranges::copy_if(items_, std::back_inserter(older), [&](const auto& item) {
      const Message& header = item->change.header();
      return item->topic == topic && !header.drop() && header.time() < time;
    });
  }
  uint64_t tokens = 0;
  absl::Status first;
  for (const std::shared_ptr<Item>& item : older) {
    tokens += item->change.tokens();
    first.Update(Remove(*item));
  }
  if (!first.ok()) return first;
  return tokens;
}

Backlog::Times Backlog::Latest(const std::string& topic) const {
  Times latest;
  const MutexLock lock(mutex_);
  for (const std::shared_ptr<Item>& item : items_) {
    if (item->topic != topic) continue;
    const Message& header = item->change.header();
    latest.any = std::max(latest.any, header.time());
    if (header.drop()) latest.drop = std::max(latest.drop, header.time());
  }
  return latest;
}

std::shared_ptr<Backlog::Item> Backlog::List(Change change, std::string path) {
  auto item = std::make_shared<Item>(std::move(change), std::move(path));
  const MutexLock lock(mutex_);
  item->place = items_.insert(items_.end(), item);
  return item;
}

bool Backlog::HasRoomFor(const Item& item) const {
  const size_t bytes = BytesTaken(item.change);
  const MutexLock lock(mutex_);
  return bytes == 0 || bytes_ == 0 || bytes_ + bytes <= options_.queue_bytes;
}

void Backlog::Enqueue(Item& item) {
  const MutexLock lock(mutex_);
  if (item.removed) return;
  item.queued = true;
  bytes_ += BytesTaken(item.change);
  totals_.waiting_tokens += item.change.tokens();
}

absl::Status Backlog::Save(Item& item) {
  const MutexLock lock(item.file_mutex);
  if (item.path.empty() || item.saved || item.removed) return absl::OkStatus();
  absl::Status status = Catching([&] { return SaveChange(item.change, item.path); });
  item.saved = status.ok();
  return status;
}

absl::Status Backlog::Remove(Item& item) {
  {
    const MutexLock lock(mutex_);
    if (!item.removed.exchange(true)) items_.erase(item.place);
    if (std::exchange(item.queued, false)) {
      bytes_ -= BytesTaken(item.change);
      totals_.waiting_tokens -= item.change.tokens();
    }
  }
  const MutexLock lock(item.file_mutex);
  return item.path.empty() ? absl::OkStatus() : RemoveChange(item.path);
}

absl::Status Backlog::Send(Item& item, const Broker& broker, Clock::time_point deadline) {
  const auto go_on = [&] { return !stopping_ && !item.removed && Clock::now() < deadline; };
  item.sending = true;
  if (absl::Status status = Catching([&] { return item.change.Send(broker, max_lines_, go_on); });
      !status.ok()) {
    item.sending = false;
    return status;
  }
  totals_.sent_tokens += item.change.tokens();
  Remove(item).IgnoreError();  // A file that stays is only sent again.
  return absl::OkStatus();
}

void Backlog::LogFailure(const absl::Status& cause) const {
  options_.log(true, absl::StrCat("the broker was not given a load or a drop: ", cause.message()));
}

std::shared_ptr<Backlog::Item> Backlog::TakeTurn() {
  const Clock::time_point now = Clock::now();
  const MutexLock lock(mutex_);
  const auto next =
      std::ranges::find_if(items_, [&](auto& item) { return item->queued && item->due <= now; });
  if (next == items_.end()) return nullptr;
  // One that keeps failing must not hold up the others.
  items_.splice(items_.end(), items_, next);
  return items_.back();
}

void Backlog::SendSome() {
  for (std::shared_ptr<const Broker> broker; !stopping_ && (broker = connector_.broker());) {
    const std::shared_ptr<Item> item = TakeTurn();
    if (!item) return;
    const Clock::time_point start = Clock::now();
    const absl::Status status = Send(*item, *broker, Clock::time_point::max());
    if (status.ok() || stopping_ || item->removed) continue;
    LogFailure(status);
    if (absl::IsDataLoss(status)) {
      totals_.unsent_tokens += item->change.tokens();
      Remove(*item).IgnoreError();
      continue;
    }
    if (!absl::IsResourceExhausted(status)) return;
    // It waits for room. Looking for that may have meant reading all the corpus's loads.
    item->due = Clock::now() + std::chrono::seconds(2) + 20 * (Clock::now() - start);
  }
}

}  // namespace draftd::fleet
