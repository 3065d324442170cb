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

void Follower::UseStreams(const PerStream<uint64_t>& ids) {
  if (ids == stream_ids_) return;
  const std::shared_ptr<Corpus> held = corpus();
  const StreamPositions saved = held ? held->positions() : StreamPositions();
  for (const Stream stream : kStreamsOfText) {
    if (std::exchange(stream_ids_[stream], ids[stream]) == ids[stream]) continue;
    StartOver(stream);
    const StreamPosition& position = stream == Stream::kLoads ? saved.loads : saved.text;
    if (position.stream == ids[stream]) sequences_[stream] = position.sequence;
  }
}

void Follower::StartOver() {
  for (const Stream stream : kStreamsOfText) StartOver(stream);
}

void Follower::StartOver(Stream stream) {
  sequences_[stream] = 0;
  std::erase_if(loads_, [&](const auto& entry) { return entry.second.stream == stream; });
  events_.went_back = true;
}

Follower::Events Follower::Refresh(Clock::time_point now) {
  Reconcile();
  const bool attempt = now >= next_attempt_;
  if (attempt) next_attempt_ = Clock::time_point::max();
  std::erase_if(loads_, [&](const auto& entry) {
    const PendingLoad& pending = entry.second;
    if (pending.time < dropped_at_) return true;
    if (pending.wants_room) {
      if (!attempt) return false;
      sequences_[pending.stream] = std::min(sequences_[pending.stream], pending.first_sequence - 1);
      events_.went_back = true;
      return true;
    }
    if (now - pending.last_heard < kPatience) return false;
    if (pending.load) totals_.missed_tokens += pending.load->text().size() * blend::kLineTokens;
    return true;
  });
  return std::exchange(events_, {});
}

void Follower::NoteDrop(int64_t time) {
  events_.dropped |= time > dropped_at_;
  dropped_at_ = std::max(dropped_at_, time);
  Reconcile();
}

absl::Status Follower::Drop(int64_t time) {
  dropped_at_ = std::max(dropped_at_, time);
  // Otherwise it would take the corpus to have expired.
  had_corpus_ = false;
  StartOver();
  return store_.Drop(key_.name, key_.tenant);
}

void Follower::Reconcile() {
  std::shared_ptr<Corpus> now = corpus();
  if (had_corpus_ && (!now || now != filled_.lock())) {
    // It has expired, so nothing wants it, unless that has made it again.
    wanted_until_ = {};
    StartOver();
  }
  if (now && now->oldest() < dropped_at_) {
    const uint64_t before = now->info().tokens;
    store_.DropBefore(key_.full_name(), dropped_at_);
    events_.dropped = true;
    events_.dropped_tokens += before - std::min(before, now->info().tokens);
    // It has kept the loads since the drop. What was published since comes back from the stream.
    StartOver(Stream::kText);
    if (now->closed()) StartOver(Stream::kLoads);
    now = corpus();
  }
  if (now && now->key().tokenizer_id != key_.tokenizer_id) {
    key_ = now->key();
    StartOver();
  }
  filled_ = now;
  had_corpus_ = now != nullptr;
}

void Follower::SavePosition() const {
  const std::shared_ptr<Corpus> held = filled_.lock();
  if (!held) return;
  // After a restart, the loads that it lacks must be read from their start.
  PerStream<uint64_t> safe = sequences_;
  for (const auto& [writer, pending] : loads_) {
    if (!pending.load && !pending.wants_room) continue;
    safe[pending.stream] = std::min(safe[pending.stream], pending.first_sequence - 1);
  }
  held->SetPositions(
      {.text = {stream_ids_.text, safe.text}, .loads = {stream_ids_.loads, safe.loads}});
}

void Follower::TakeDrop(const Stored& stored) {
  const absl::StatusOr<Message> message = Parse(stored.bytes, key_.full_name());
  if (!message.ok()) return PassOver(message.status());
  if (!message->drop()) return PassOver(absl::InvalidArgumentError("it is not a drop"));
  NoteDrop(message->time());
}

void Follower::TakeText(Stream stream, const Stored& stored) {
  sequences_[stream] = stored.sequence;
  const absl::StatusOr<Message> message = Parse(stored.bytes, key_.full_name());
  if (!message.ok()) return PassOver(message.status());
  if (message->time() < dropped_at_) {
    events_.met_dropped_text = true;
    return;
  }
  if (message->tokenizer_id() != key_.tokenizer_id) {
    return PassOver(absl::InvalidArgumentError(absl::StrCat("it is for tokenizer ",
                                                            Quoted(message->tokenizer_id()),
                                                            ", not ", Quoted(key_.tokenizer_id))));
  }
  const absl::Status status = Catching([&] {
    return message->has_load_lines() ? StoreLoaded(*message, stream, stored.sequence)
                                     : StorePublished(*message);
  });
  if (!status.ok()) {
    totals_.missed_tokens +=
        std::max(LineCount(*message), message->load_lines()) * blend::kLineTokens;
    options_.log(true, absl::StrCat("text from the broker is not in corpus ", Quoted(key_.name),
                                    ": ", status.message()));
  }
  Reconcile();
  SavePosition();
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

absl::Status Follower::StoreLoaded(const Message& message, Stream stream, uint64_t sequence) {
  if (const auto held = corpus();
      held && held->LinesOf(message.writer()) >= std::max<uint64_t>(1, message.load_lines())) {
    return absl::OkStatus();
  }
  PendingLoad& pending = loads_[message.writer()];
  pending.last_heard = Clock::now();
  if (!pending.load) {
    // One that was given up stays so, until it starts again.
    if (pending.first_sequence != 0 && message.first_line() > 0) return absl::OkStatus();
    pending = {nullptr, stream, sequence, message.time(), pending.last_heard, false};
  }
  absl::Status status = Catching([&] { return AddToLoad(message, pending); });
  if (status.ok()) {
    if (!pending.load) loads_.erase(message.writer());
    return status;
  }
  pending.load = nullptr;
  pending.wants_room =
      absl::IsResourceExhausted(status) && message.load_lines() <= store_.max_lines();
  if (pending.wants_room && next_attempt_ == Clock::time_point::max()) {
    next_attempt_ = pending.last_heard + pause_;
    pause_ *= 2;
  }
  return status;
}

absl::Status Follower::AddToLoad(const Message& message, PendingLoad& pending) {
  if (!pending.load) {
    DRAFTD_ASSIGN_OR_RETURN(pending.load, store_.BeginLoad(key_));
    pending.load->set_stamp({message.writer(), 0, message.time()});
  }
  CorpusLoad& load = *pending.load;
  if (message.first_line() > load.text().size()) {
    return absl::DataLossError("a part of a load is no longer in the stream");
  }
  if (message.first_line() == load.text().size()) {
    DRAFTD_RETURN_IF_ERROR(load.Add(LinesIn(message)));
  }
  if (load.text().size() < message.load_lines()) return absl::OkStatus();
  DRAFTD_RETURN_IF_ERROR(store_.Commit(load, message.may_expire()).status());
  totals_.received_tokens += message.load_lines() * blend::kLineTokens;
  pending.load = nullptr;
  return absl::OkStatus();
}

void Follower::PassOver(const absl::Status& cause) {
  ++totals_.bad_messages;
  options_.log(true, absl::StrCat("a message for corpus ", Quoted(key_.name),
                                  " was passed over: ", cause.message()));
}

}  // namespace draftd::fleet
