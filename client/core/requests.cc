#include "client/core/requests.h"

#include <algorithm>
#include <utility>

#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {
namespace {

constexpr size_t kClosesPerStep = 4096;
// The most that a row takes on the wire, beyond its tokens and settings: as an open, or as a
// truncation, an append and a close.
constexpr int64_t kRowBytes = 40;
constexpr int64_t kTokenBytes = sizeof(int32_t);

uint32_t VocabSizeIn(std::string_view settings) {
  constexpr uint64_t kAny = uint64_t{1} << 31;
  const uint64_t size = FieldIn(settings, field::Open::kVocabSize).number();
  return static_cast<uint32_t>(size == 0 ? kAny : std::min(size, kAny));
}

}  // namespace

void Requests::Open(uint64_t id, std::string settings, std::span<const int32_t> tokens,
                    int32_t output_length) {
  Close(id);
  Vocabularies::Entry* const vocabulary = vocabularies_.TakeFrom(settings);
  const uint32_t vocab_size = VocabSizeIn(settings);
  by_id_[id] = std::make_shared<Request>(
      Request{.id = id,
              .settings = std::move(settings),
              .vocabulary = vocabulary,
              .vocab_size = vocab_size,
              .tokens = {tokens.begin(), tokens.end()},
              .prompt_length = static_cast<int32_t>(std::ssize(tokens) - output_length)});
}

bool Requests::Truncate(uint64_t id, int64_t length) {
  const Shared& request = Find(id);
  if (!request || length < 0 || length > std::ssize(request->tokens)) return false;
  if (length == std::ssize(request->tokens)) return true;
  request->tokens.resize(length);
  request->prompt_length = std::min(request->prompt_length, static_cast<int32_t>(length));
  request->error = {};
  // What the daemon refused may have been cut off.
  if (std::exchange(request->refusals, 0) > 0) request->open_after = {};
  if (length < request->sent) {
    request->sent = static_cast<int32_t>(length);
    request->truncated = true;
    Queue(request);
  }
  return true;
}

bool Requests::Append(uint64_t id, std::span<const int32_t> tokens) {
  const Shared& request = Find(id);
  if (!request) {
    journal_.RowError({Code::kNotFound, "request " + std::to_string(id) + " is not open"});
    return false;
  }
  const auto outside = std::ranges::find_if(
      tokens, [&](int32_t token) { return static_cast<uint32_t>(token) >= request->vocab_size; });
  if (outside != tokens.end()) {
    Blame(*request,
          {Code::kInvalidArgument,
           "nothing was appended, since token " + std::to_string(outside - tokens.begin()) +
               " is outside the vocabulary of " + std::to_string(request->vocab_size)});
    return false;
  }
  if (tokens.empty()) return true;
  request->tokens.insert(request->tokens.end(), tokens.begin(), tokens.end());
  journal_.counts.accepted_tokens +=
      std::min<int64_t>(std::ssize(tokens) - 1, std::exchange(request->drafted, 0));
  Queue(request);
  return true;
}

void Requests::Close(uint64_t id) {
  const auto node = by_id_.extract(id);
  if (!node) return;
  node.mapped()->closed = true;
  Queue(node.mapped());
}

int32_t Requests::Length(uint64_t id) const {
  const Shared& request = Find(id);
  return request ? static_cast<int32_t>(request->tokens.size()) : 0;
}

Error Requests::ErrorOf(uint64_t id) const {
  const Shared& request = Find(id);
  return request ? request->error : Error();
}

uint64_t Requests::WireId(uint64_t id) const {
  const Shared& request = Find(id);
  return request && request->caught_up() ? request->wire_id : kBlankId;
}

void Requests::NoteDraft(uint64_t id, int32_t tokens) {
  journal_.counts.drafted_tokens += tokens;
  if (const Shared& request = Find(id)) request->drafted = tokens;
}

void Requests::WriteChanges(std::span<const uint64_t> wanted, StepLimits limits,
                            StepMessage& step) {
  const auto most_room = static_cast<int64_t>(limits.bytes);
  const size_t most_closes = std::min({limits.rows, kClosesPerStep, limits.bytes / kRowBytes});
  int64_t room =
      most_room - static_cast<int64_t>(std::min(closes_.size(), most_closes) * sizeof(uint64_t));
  for (size_t row = 0; row < limits.rows && !behind_.empty(); ++row, behind_.pop_front()) {
    if (!CatchUp(*behind_.front(), room, step)) break;
    behind_.front()->queued = false;
  }
  WriteOpens(wanted.first(std::min(wanted.size(), limits.rows)), most_room, room, step);
  for (size_t row = 0; row < most_closes && !closes_.empty(); ++row, closes_.pop_front()) {
    step.Close(closes_.front());
  }
}

bool Requests::CatchUp(Request& request, int64_t& room, StepMessage& step) {
  if (request.wire_id == kBlankId) return true;
  if ((room -= kRowBytes) < 0) return false;
  if (std::exchange(request.truncated, false)) step.Truncate(request.wire_id, request.sent);
  const int64_t count = std::min(std::ssize(request.tokens) - request.sent, room / kTokenBytes);
  if (count > 0) {
    step.Append(request.wire_id, request.sent,
                std::span(request.tokens).subspan(request.sent, count));
  }
  request.sent += static_cast<int32_t>(count);
  room -= count * kTokenBytes;
  if (!request.caught_up()) return false;
  if (request.closed) Lose(request);
  return true;
}

void Requests::WriteOpens(std::span<const uint64_t> wanted, int64_t most_room, int64_t room,
                          StepMessage& step) {
  int64_t tokens_left = recovery_.open_tokens_per_step;
  int reopens_left = recovery_.reopens_per_step;
  for (const uint64_t id : wanted) {
    const Shared& shared = Find(id);
    if (!shared || shared->wire_id != kBlankId || tokens_left <= 0) continue;
    Request& request = *shared;
    if (timer_.Now() < request.open_after || (request.opened_before && reopens_left == 0)) continue;
    const auto length = static_cast<int32_t>(request.tokens.size());
    const std::string_view vocabulary = request.vocabulary ? request.vocabulary->unsent() : "";
    const int64_t bytes =
        kRowBytes + std::ssize(request.settings) + std::ssize(vocabulary) + length * kTokenBytes;
    if (bytes > most_room) {
      Blame(request,
            {Code::kResourceExhausted,
             "its " + std::to_string(bytes) + " bytes do not fit the daemon's limit on a message"});
      PutOff(request, Code::kResourceExhausted);
    }
    if (bytes > room) continue;
    room -= bytes;
    // A hint's tokens are among the settings.
    tokens_left -= length + std::ssize(request.settings) / kTokenBytes;
    if (std::exchange(request.opened_before, true)) {
      --reopens_left;
      ++journal_.counts.reopens;
    }
    by_wire_id_[request.wire_id = ++last_wire_id_] = shared;
    request.sent = length;
    step.Open(request.wire_id, request.settings, request.tokens, length - request.prompt_length,
              vocabulary);
    if (request.vocabulary != nullptr) request.vocabulary->sent = true;
  }
}

void Requests::Repair(const RowError& row) {
  if (row.section == RowError::Section::kCloses) return;
  const auto found = by_wire_id_.find(row.wire_id);
  if (found == by_wire_id_.end()) {
    // It has been closed; or this follows from an earlier error, which says more.
    ++journal_.counts.row_errors;
    return;
  }
  const Shared request = found->second;
  // The daemon forgets a vocabulary that is not in use.
  if (row.section == RowError::Section::kOpens && row.error.code == Code::kNotFound &&
      request->vocabulary != nullptr) {
    request->vocabulary->sent = false;
    Lose(*request);
    request->open_after = {};
    return;
  }
  Blame(*request, row.error);
  if (row.section == RowError::Section::kDrafts && row.error.code != Code::kNotFound) return;
  Lose(*request);
  if (row.section == RowError::Section::kOpens) PutOff(*request, row.error.code);
}

void Requests::NoteGrammarError(const RowError& row) {
  const auto found = by_wire_id_.find(row.wire_id);
  if (found != by_wire_id_.end()) Blame(*found->second, row.error, Topic::kGrammar);
}

void Requests::LoseAll(const StepMessage& step) {
  closes_.insert(closes_.end(), step.closes().begin(), step.closes().end());
  while (!by_wire_id_.empty()) Lose(*Shared(by_wire_id_.begin()->second));
  for (; !behind_.empty(); behind_.pop_front()) behind_.front()->queued = false;
}

void Requests::StartOver() {
  LoseAll({});
  closes_.clear();
  vocabularies_.MarkUnsent();
  random_.seed(std::random_device()());
  for (const auto& [id, request] : by_id_) {
    if (std::exchange(request->refusals, 0) == 0) continue;
    request->open_after = timer_.Now() + Jitter(recovery_.jitter);
  }
}

Duration Requests::Jitter(Duration span) {
  using Uniform = std::uniform_int_distribution<Duration::rep>;
  return Duration(Uniform(0, std::max(span, Duration(0)).count())(random_));
}

const Requests::Shared& Requests::Find(uint64_t id) const {
  static const Shared kNone;
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? kNone : found->second;
}

void Requests::Queue(const Shared& request) {
  if (request->wire_id == kBlankId || std::exchange(request->queued, true)) return;
  behind_.push_back(request);
}

void Requests::Blame(Request& request, Error error, Topic topic) {
  error.message = "request " + std::to_string(request.id) + ": " + error.message;
  journal_.RowError(request.error = std::move(error), topic);
}

// The caller must hold a pointer to the request.
void Requests::Lose(Request& request) {
  closes_.push_back(request.wire_id);
  by_wire_id_.erase(std::exchange(request.wire_id, kBlankId));
  request.sent = 0;
  request.truncated = false;
  request.open_after = timer_.Now() + Jitter(recovery_.jitter);
}

// Only a truncation or another daemon can cure some refusals. Others pass by themselves.
void Requests::PutOff(Request& request, Code refusal) {
  const std::chrono::seconds pause(1 << std::min(request.refusals++, 8));
  const bool lasting = refusal == Code::kInvalidArgument || refusal == Code::kPermissionDenied;
  request.open_after = lasting ? Deadline::max() : timer_.Now() + pause + Jitter(recovery_.jitter);
}

}  // namespace draftd::client::core
