#include "server/fleet/outbox.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "base/status_macros.h"
#include "proto/corpus_file/lines.h"
#include "server/fleet/topic.h"

namespace draftd::fleet {
namespace {

using Clock = std::chrono::steady_clock;

// For a message's names and its place in the queue.
constexpr size_t kMessageBytes = 1024;
// A message that has waited longer may have been overtaken by a drop that has not come here yet.
constexpr std::chrono::microseconds kLongWait = std::chrono::milliseconds(100);

bool Continues(const Message& message, const Stamp& stamp, size_t lines) {
  return message.writer() == stamp.writer &&
         message.first_line() + LineCount(message) == stamp.first_line &&
         LineCount(message) + lines <= kMessageLines;
}

}  // namespace

Outbox::~Outbox() {
  {
    const MutexLock lock(mutex_);
    stop_by_ = Clock::now() + std::chrono::seconds(2);
    changed_.NotifyAll();
  }
  thread_.join();
  if (totals_.waiting_tokens == 0) return;
  options_.log(true, absl::StrCat("stopping with ", totals_.waiting_tokens.load(),
                                  " tokens that the broker does not have"));
}

void Outbox::Add(const CorpusKey& key, const Stamp& stamp, const CorpusText& text, size_t lines) {
  const MutexLock lock(mutex_);
  if (bytes_ + lines * sizeof(StoredLine) > options_.queue_bytes) {
    totals_.unsent_tokens += lines * blend::kLineTokens;
    return;
  }
  std::deque<Message>& queue = waiting_[key.full_name()];
  for (size_t done = 0; done < lines; done += kMessageLines) {
    const size_t count = std::min(lines - done, kMessageLines);
    const Stamp part = {stamp.writer, stamp.first_line + done, stamp.time};
    // A drop takes a message whole, so new text must not join one that it may have overtaken.
    if (queue.empty() || !Continues(queue.back(), part, count) ||
        (stalled_ && part.time - queue.back().time() > kLongWait.count())) {
      queue.push_back(NewMessage(key, part));
      bytes_ += kMessageBytes;
    }
    AddLines(text, text.end() - lines + done, count, queue.back());
  }
  bytes_ += lines * sizeof(StoredLine);
  totals_.waiting_tokens += lines * blend::kLineTokens;
  changed_.NotifyOne();
}

uint64_t Outbox::Forget(const CorpusName& name, int64_t time) {
  const MutexLock lock(mutex_);
  if (name == last_) last_dropped_ = std::max(last_dropped_, time);
  const auto found = waiting_.find(name);
  if (found == waiting_.end()) return 0;
  uint64_t lines = 0;
  std::deque<Message>& queue = found->second;
  for (; !queue.empty() && queue.front().time() < time; queue.pop_front()) {
    lines += LineCount(queue.front());
    Release(queue.front());
  }
  if (queue.empty()) waiting_.erase(found);
  return lines * blend::kLineTokens;
}

void Outbox::Release(const Message& message) {
  bytes_ -= kMessageBytes + message.lines().size();
  totals_.waiting_tokens -= LineCount(message) * blend::kLineTokens;
}

std::optional<Message> Outbox::Take() {
  const MutexLock lock(mutex_);
  while (waiting_.empty() && !stop_by_) changed_.Wait(mutex_);
  if (waiting_.empty() || (stop_by_ && Clock::now() > *stop_by_)) return std::nullopt;
  auto turn = waiting_.upper_bound(last_);
  if (turn == waiting_.end()) turn = waiting_.begin();
  last_ = turn->first;
  last_dropped_ = 0;
  Message message = std::move(turn->second.front());
  turn->second.pop_front();
  if (turn->second.empty()) waiting_.erase(turn);
  return message;
}

absl::StatusOr<bool> Outbox::Send(const Broker& broker, Message& message) {
  const std::string topic = TopicOf(message);
  if (WallTime() - message.time() > kLongWait.count()) {
    DRAFTD_ASSIGN_OR_RETURN(const LastDrop drop, LastDropOf(broker, topic));
    if (drop.time > message.time()) return false;
  }
  DRAFTD_RETURN_IF_ERROR(broker.Send(Stream::kText, topic, Serialize(message)));
  return true;
}

void Outbox::Run() {
  while (std::optional<Message> message = Take()) {
    const std::shared_ptr<const Broker> broker = connector_.broker();
    const absl::StatusOr<bool> sent =
        broker ? Catching([&] { return Send(*broker, *message); }) : absl::UnavailableError("");
    if (broker && !sent.ok()) {
      options_.log(
          true, absl::StrCat("the broker did not take published text: ", sent.status().message()));
    }
    const MutexLock lock(mutex_);
    stalled_ = !sent.ok();
    if (sent.value_or(false)) totals_.sent_tokens += LineCount(*message) * blend::kLineTokens;
    if (sent.ok() || message->time() < last_dropped_) {
      Release(*message);
      continue;
    }
    // It may grow before it is sent again, since a reader passes over the lines that it has.
    waiting_[last_].push_front(*std::move(message));
    if (stop_by_) return;
    const auto again = Clock::now() + std::chrono::milliseconds(100);
    while (!stop_by_ && changed_.WaitUntil(mutex_, again)) {
    }
  }
}

}  // namespace draftd::fleet
