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
// A truncation and a close.
constexpr size_t kOldIdBytes = 20;
// Beyond this, the oldest remnants are given up.
constexpr size_t kMostRemnantBytes = 16 << 20;
// So that a step which carries remnants still meets its deadline.
constexpr size_t kRemnantsPerStep = 256;
constexpr int64_t kRemnantTokensPerStep = 1 << 14;

Error NotOpen(uint64_t id) {
  return {Code::kNotFound, "request " + std::to_string(id) + " is not open"};
}

uint32_t VocabSizeIn(std::string_view settings) {
  constexpr uint64_t kAny = uint64_t{1} << 31;
  const uint64_t size = FieldIn(settings, field::Open::kVocabSize).number();
  return static_cast<uint32_t>(size == 0 ? kAny : std::min(size, kAny));
}

// Those two can be large, and have no bearing on what is published.
std::string WithoutHintAndGrammar(std::string_view settings) {
  std::string kept;
  for (WireReader in(settings); in.Next(); settings = in.rest()) {
    if (in.field() == field::Open::kHint || in.field() == field::Open::kGrammar) continue;
    kept += settings.substr(0, settings.size() - in.rest().size());
  }
  return kept;
}

}  // namespace

void Requests::Open(uint64_t id, std::string settings, std::span<const int32_t> tokens,
                    int32_t output_length) {
  Close(id);
  Vocabularies::Entry* const vocabulary = vocabularies_.TakeFrom(settings);
  // The daemon would otherwise know it only by its id on the wire.
  if (FieldIn(settings, field::Open::kName).bytes().empty()) {
    WireWriter(settings).Bytes(field::Open::kName, std::to_string(id));
  }
  const uint32_t vocab_size = VocabSizeIn(settings);
  const Publication publication(settings, static_cast<int32_t>(tokens.size()));
  by_id_[id] = std::make_shared<Request>(
      Request{.id = id,
              .settings = std::move(settings),
              .vocabulary = vocabulary,
              .vocab_size = vocab_size,
              .tokens = {tokens.begin(), tokens.end()},
              .prompt_length = static_cast<int32_t>(std::ssize(tokens) - output_length),
              .publication = publication});
}

bool Requests::Truncate(uint64_t id, int64_t length) {
  const Shared& request = Find(id);
  if (!request || length < 0 || length > std::ssize(request->tokens)) return false;
  if (length == std::ssize(request->tokens)) return true;
  request->tokens.resize(length);
  request->prompt_length = std::min(request->prompt_length, static_cast<int32_t>(length));
  request->publication.Truncate(request->length());
  request->error = {};
  for (WaitingPass& waiting : request->passes) waiting.length = 0;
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
    journal_.RowError(NotOpen(id));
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
  if (node.mapped()->wire_id == kBlankId) return KeepRemnant(node.mapped());
  Queue(node.mapped());
}

void Requests::Forecast(Forecaster whose, uint64_t id, const ForwardPass& pass) {
  const Shared& request = Find(id);
  if (!request) return journal_.RowError(NotOpen(id), Topic::kForecasts);
  if (!pass.Fits()) {
    return Blame(*request, {Code::kInvalidArgument, "the columns of its forecasts do not fit"},
                 Topic::kForecasts);
  }
  request->passes[whose].pass.Assign(pass);
  request->passes[whose].length = request->length();
  any_forecasts_ = true;
}

int32_t Requests::Length(uint64_t id) const {
  const Shared& request = Find(id);
  return request ? request->length() : 0;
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
  const size_t most_old = std::min({limits.rows, kClosesPerStep, limits.bytes / kRowBytes});
  const size_t old_bytes = std::min(old_ids_.size(), most_old) * kOldIdBytes;
  Room room = {limits.rows, static_cast<int64_t>(limits.bytes - old_bytes),
               recovery_.open_tokens_per_step};
  CatchUpAll(room, step);
  wanted = wanted.first(std::min(wanted.size(), limits.rows));
  WriteOpens(wanted, limits, room, step);
  CatchUpAll(room, step);
  WriteRemnants(limits, room, step);
  if (any_forecasts_) WriteForecasts(wanted, room, step);
  for (; old_ids_sent_ < std::min(old_ids_.size(), most_old); ++old_ids_sent_) {
    const auto [wire_id, publishes] = old_ids_[old_ids_sent_];
    if (std::max(step.close_rows(), publishes ? step.truncate_rows() : 0) == limits.rows) break;
    if (publishes) step.Truncate(wire_id, 0);
    step.Close(wire_id);
  }
}

void Requests::CatchUpAll(Room& room, StepMessage& step) {
  for (; room.rows > 0 && !behind_.empty(); --room.rows, behind_.pop_front()) {
    if (!CatchUp(behind_.front(), room.bytes, step)) return;
    behind_.front()->queued = false;
  }
}

bool Requests::CatchUp(const Shared& shared, int64_t& room, StepMessage& step) {
  Request& request = *shared;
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
  const bool caught_up = request.caught_up();
  if (request.publication.wanted()) {
    request.closing = request.closed && caught_up;
    if (request.closing) step.Close(request.wire_id);
    if (request.publication.NoteSent(request.sent, request.closing)) unsettled_.push_back(shared);
  } else if (request.closed && caught_up) {
    Lose(shared);
  }
  return caught_up;
}

void Requests::WriteOpens(std::span<const uint64_t> wanted, StepLimits limits, Room& room,
                          StepMessage& step) {
  int reopens_left = recovery_.reopens_per_step;
  for (const uint64_t id : wanted) {
    const Shared& shared = Find(id);
    if (!shared || shared->wire_id != kBlankId || room.open_tokens <= 0) continue;
    Request& request = *shared;
    if (timer_.Now() < request.open_after || (request.opened_before && reopens_left == 0)) continue;
    const std::string_view vocabulary = request.vocabulary ? request.vocabulary->unsent() : "";
    const int64_t bytes = kRowBytes + std::ssize(request.settings) + std::ssize(vocabulary) +
                          request.length() * kTokenBytes;
    if (std::cmp_greater(bytes, limits.bytes)) {
      Blame(request,
            {Code::kResourceExhausted,
             "its " + std::to_string(bytes) + " bytes do not fit the daemon's limit on a message"});
      PutOff(request, Code::kResourceExhausted);
    }
    if (bytes > room.bytes) continue;
    if (std::exchange(request.opened_before, true)) {
      --reopens_left;
      ++journal_.counts.reopens;
    }
    WriteOpen(shared, room, step);
  }
}

void Requests::WriteRemnants(StepLimits limits, Room& room, StepMessage& step) {
  room.open_tokens = std::min(room.open_tokens, kRemnantTokensPerStep);
  for (size_t count = 0; count < kRemnantsPerStep && !remnants_.empty(); ++count) {
    if (room.rows == 0 || room.open_tokens <= 0 || step.open_rows() == limits.rows) return;
    const Request& next = *remnants_.front();
    const int64_t bytes =
        kRowBytes + std::ssize(next.settings) + next.opening_length() * kTokenBytes;
    // One that takes most of a message might never fit beside the drafts, and would block the rest.
    const bool worth_sending = next.has_unpublished() && std::cmp_less(bytes, limits.bytes / 2);
    if (worth_sending && bytes > room.bytes) return;
    const Shared remnant = TakeOldestRemnant();
    if (!worth_sending) continue;
    WriteOpen(remnant, room, step);
    CatchUpAll(room, step);
  }
}

void Requests::WriteForecasts(std::span<const uint64_t> wanted, Room& room, StepMessage& step) {
  for (const uint64_t id : wanted) {
    const Shared& request = Find(id);
    if (!request || request->wire_id == kBlankId || !request->caught_up()) continue;
    for (const Forecaster whose : {kHead, kModel}) {
      auto& [pass, length] = request->passes[whose];
      const int64_t bytes =
          kRowBytes + 2 * kTokenBytes * (std::ssize(pass.tokens) + std::ssize(pass.top_tokens));
      if (length == 0 || bytes > room.bytes) continue;
      room.bytes -= bytes;
      step.Forecast(whose, request->wire_id, std::exchange(length, 0), pass.view());
    }
  }
}

void Requests::WriteOpen(const Shared& shared, Room& room, StepMessage& step) {
  Request& request = *shared;
  const std::string_view vocabulary = request.vocabulary ? request.vocabulary->unsent() : "";
  by_wire_id_[request.wire_id = ++last_wire_id_] = shared;
  request.sent = request.opening_length();
  step.Open(request.wire_id, request.settings, std::span(request.tokens).first(request.sent),
            request.sent - request.prompt_length, vocabulary);
  room.bytes -= kRowBytes + std::ssize(request.settings) + std::ssize(vocabulary) +
                request.sent * kTokenBytes;
  // A hint's tokens are among the settings.
  room.open_tokens -= request.length() + std::ssize(request.settings) / kTokenBytes;
  if (request.vocabulary != nullptr) request.vocabulary->sent = true;
  if (!request.caught_up()) Queue(shared);
}

void Requests::Repair(const RowError& row) {
  using enum RowError::Section;
  const auto found = by_wire_id_.find(row.wire_id);
  if (found == by_wire_id_.end()) {
    // It has been closed; or this follows from an earlier error, which says more.
    if (row.section != kTruncates && row.section != kCloses) ++journal_.counts.row_errors;
    return;
  }
  const Shared request = found->second;
  if (row.section == kForecasts || row.section == kHeadForecasts) {
    return Blame(*request, row.error, Topic::kForecasts);
  }
  const bool missing = row.error.code == Code::kNotFound;
  // The daemon forgets a vocabulary that is not in use.
  const bool lacks_vocabulary = row.section == kOpens && missing && request->vocabulary != nullptr;
  if (!lacks_vocabulary && row.section != kCloses) Blame(*request, row.error);
  if (row.section == kDrafts && !missing) return;
  request->publication.Settle(/*applied=*/false);
  // The close after a refused append has published what the daemon had.
  const bool cut_short = request->closing && row.section == kAppends;
  if (!missing && (request->is_remnant || cut_short)) {
    request->publication.GiveUp(request->length());
  }
  if (lacks_vocabulary) request->vocabulary->sent = false;
  Lose(request);
  if (lacks_vocabulary) {
    request->open_after = {};
  } else if (row.section == kOpens || (!missing && request->has_unpublished())) {
    // In the second case the next open would succeed, and the same append fail again.
    PutOff(*request, row.error.code);
  }
}

void Requests::NoteGrammarError(const RowError& row) {
  const auto found = by_wire_id_.find(row.wire_id);
  if (found != by_wire_id_.end()) Blame(*found->second, row.error, Topic::kGrammar);
}

void Requests::Settle(bool applied) {
  for (const Shared& request : unsettled_) {
    request->publication.Settle(applied);
    if (request->closing) by_wire_id_.erase(request->wire_id);
  }
  unsettled_.clear();
  for (; old_ids_sent_ > 0; --old_ids_sent_) old_ids_.pop_front();
}

void Requests::LoseAll() {
  old_ids_sent_ = 0;
  while (!by_wire_id_.empty()) Lose(Shared(by_wire_id_.begin()->second));
  for (; !behind_.empty(); behind_.pop_front()) behind_.front()->queued = false;
}

void Requests::StartOver() {
  LoseAll();
  old_ids_.clear();
  vocabularies_.MarkUnsent();
  random_.seed(std::random_device()());
  for (const auto& [id, request] : by_id_) {
    if (std::exchange(request->refusals, 0) == 0) continue;
    request->open_after = timer_.Now() + Jitter(recovery_.jitter);
  }
}

void Requests::LeaveOutputToParent() {
  unsettled_.clear();
  while (!remnants_.empty()) TakeOldestRemnant();
  for (const auto& [id, request] : by_id_) request->publication.GiveUp(request->length());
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

void Requests::Lose(const Shared& request) {
  old_ids_.push_back({request->wire_id, request->publication.wanted()});
  by_wire_id_.erase(std::exchange(request->wire_id, kBlankId));
  request->sent = 0;
  request->truncated = request->closing = false;
  request->open_after = timer_.Now() + Jitter(recovery_.jitter);
  if (request->closed) KeepRemnant(request);
}

void Requests::KeepRemnant(const Shared& request) {
  // The daemon would refuse an impossible output_length, and what it has refused for good.
  const bool valid =
      request->prompt_length >= 0 && request->prompt_length <= request->opening_length();
  if (!request->has_unpublished() || !valid || request->open_after == Deadline::max()) return;
  request->is_remnant = true;
  request->settings = WithoutHintAndGrammar(request->settings);
  request->vocabulary = nullptr;
  request->passes = {};
  request->tokens =
      std::vector(request->tokens.begin() + request->prompt_length, request->tokens.end());
  request->publication.Shift(std::exchange(request->prompt_length, 0));
  remnants_.push_back(request);
  remnant_bytes_ += request->bytes();
  while (remnant_bytes_ > kMostRemnantBytes) TakeOldestRemnant();
}

Requests::Shared Requests::TakeOldestRemnant() {
  Shared oldest = std::move(remnants_.front());
  remnants_.pop_front();
  remnant_bytes_ -= oldest->bytes();
  return oldest;
}

// Only a truncation or another daemon can cure some refusals. Others pass by themselves.
void Requests::PutOff(Request& request, Code refusal) {
  const std::chrono::seconds pause(1 << std::min(request.refusals++, 8));
  const bool lasting = refusal == Code::kInvalidArgument || refusal == Code::kPermissionDenied;
  request.open_after = lasting ? Deadline::max() : timer_.Now() + pause + Jitter(recovery_.jitter);
}

}  // namespace draftd::client::core
