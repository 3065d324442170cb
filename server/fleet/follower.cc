#include "server/fleet/follower.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "server/core/checks.h"

namespace draftd::fleet {
namespace {

// For a corpus that does not exist, and for a load whose sender has gone.
constexpr std::chrono::minutes kPatience(10);

}  // namespace

void Follower::NoteUse(const CorpusKey& key, Clock::time_point now) {
  Reconcile();
  wanted_until_ = now + kPatience;
  if (had_corpus_ || key.tokenizer_id == key_.tokenizer_id) return;
  key_ = key;
  StartOver();
}

void Follower::UseStream(uint64_t stream) {
  if (std::exchange(position_.stream, stream) == stream) return;
  StartOver();
  if (const auto held = corpus(); held && held->position().stream == stream) {
    position_ = held->position();
  }
}

void Follower::StartOver() {
  position_.sequence = 0;
  loads_.clear();
  events_.started_over = true;
}

Follower::Events Follower::Refresh(Clock::time_point now) {
  Reconcile();
  std::erase_if(loads_, [&](const auto& entry) {
    const auto& [load, first_sequence, last_heard] = entry.second;
    if (now - last_heard < kPatience) return false;
    if (load) totals_.missed_tokens += load->text().size() * blend::kLineTokens;
    return true;
  });
  return std::exchange(events_, {});
}

void Follower::NoteDrop(int64_t time) {
  if (time > dropped_at_ && !loads_.empty()) StartOver();
  dropped_at_ = std::max(dropped_at_, time);
  Reconcile();
}

void Follower::Reconcile() {
  std::shared_ptr<Corpus> now = corpus();
  if (now && now->oldest() < dropped_at_) {
    // What it has gained since the drop is in the stream, and comes back from there.
    store_.Drop(key_.name, key_.tenant).IgnoreError();
    events_.dropped = true;
    now = nullptr;
    StartOver();
  } else if (had_corpus_ && (!now || now != filled_.lock())) {
    // It has expired, so nothing wants it, unless that has made it again.
    wanted_until_ = {};
    StartOver();
  }
  if (now && now->key().tokenizer_id != key_.tokenizer_id) {
    key_ = now->key();
    StartOver();
  }
  filled_ = now;
  had_corpus_ = now != nullptr;
}

void Follower::TakeDrop(const Stored& stored) {
  const absl::StatusOr<Message> message = Parse(stored.bytes, key_.full_name());
  if (!message.ok()) return PassOver(message.status());
  if (!message->drop()) return PassOver(absl::InvalidArgumentError("it is not a drop"));
  NoteDrop(message->time());
}

void Follower::TakeText(const Stored& stored) {
  position_.sequence = stored.sequence;
  const absl::StatusOr<Message> message = Parse(stored.bytes, key_.full_name());
  if (!message.ok()) return PassOver(message.status());
  if (message->time() < dropped_at_) return;
  if (message->tokenizer_id() != key_.tokenizer_id) {
    return PassOver(absl::InvalidArgumentError(absl::StrCat("it is for tokenizer ",
                                                            Quoted(message->tokenizer_id()),
                                                            ", not ", Quoted(key_.tokenizer_id))));
  }
  const absl::Status status = Catching([&] {
    return message->has_load_lines() ? StoreLoaded(*message, stored.sequence)
                                     : StorePublished(*message);
  });
  if (!status.ok()) {
    totals_.missed_tokens +=
        std::max(LineCount(*message), message->load_lines()) * blend::kLineTokens;
    options_.log(true, absl::StrCat("text from the broker is not in corpus ", Quoted(key_.name),
                                    ": ", status.message()));
  }
  Reconcile();
  // After a restart, the loads that are pending must be read from their start.
  StreamPosition safe = position_;
  for (const auto& [writer, pending] : loads_) {
    if (pending.load) safe.sequence = std::min(safe.sequence, pending.first_sequence - 1);
  }
  if (const auto held = filled_.lock()) held->SetPosition(safe);
}

absl::Status Follower::StorePublished(const Message& message) {
  DRAFTD_ASSIGN_OR_RETURN(const auto target, store_.Find(key_, /*create=*/true));
  const uint64_t had = target->LinesOf(message.writer());
  const std::vector<blend::Line> lines = LinesIn(message);
  if (had >= message.first_line() + lines.size()) return absl::OkStatus();
  if (had > 0 && had < message.first_line()) {
    totals_.missed_tokens += (message.first_line() - had) * blend::kLineTokens;
  }
  const Stamp stamp = {message.writer(), std::max(had, message.first_line()), message.time()};
  const auto added = std::span(lines).subspan(stamp.first_line - message.first_line());
  target->Receive(stamp, added);
  totals_.received_tokens += added.size() * blend::kLineTokens;
  return absl::OkStatus();
}

absl::Status Follower::StoreLoaded(const Message& message, uint64_t sequence) {
  if (const auto held = corpus();
      held && held->LinesOf(message.writer()) >= std::max<uint64_t>(1, message.load_lines())) {
    return absl::OkStatus();
  }
  PendingLoad& pending = loads_[message.writer()];
  const bool known = pending.first_sequence != 0;
  pending.last_heard = Clock::now();
  // Any error leaves it given up, until its sender starts again.
  std::shared_ptr<CorpusLoad> load = std::move(pending.load);
  if (!load) {
    if (known && message.first_line() > 0) return absl::OkStatus();
    pending.first_sequence = sequence;
    DRAFTD_ASSIGN_OR_RETURN(load, store_.BeginLoad(key_));
    load->set_stamp({message.writer(), 0, message.time()});
  }
  if (message.first_line() > load->text().size()) {
    return absl::DataLossError("a part of a load is no longer in the stream");
  }
  if (message.first_line() == load->text().size()) {
    DRAFTD_RETURN_IF_ERROR(load->Add(LinesIn(message)));
  }
  if (load->text().size() < message.load_lines()) {
    pending.load = std::move(load);
    return absl::OkStatus();
  }
  loads_.erase(message.writer());
  DRAFTD_RETURN_IF_ERROR(store_.Commit(*load, message.may_expire()).status());
  totals_.received_tokens += message.load_lines() * blend::kLineTokens;
  return absl::OkStatus();
}

void Follower::PassOver(const absl::Status& cause) {
  ++totals_.bad_messages;
  options_.log(true, absl::StrCat("a message for corpus ", Quoted(key_.name),
                                  " was passed over: ", cause.message()));
}

}  // namespace draftd::fleet
