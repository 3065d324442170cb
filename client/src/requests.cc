#include "client/src/requests.h"

#include <algorithm>
#include <utility>

namespace draftd::client {
namespace {

constexpr int kClosesPerStep = 4096;
constexpr std::chrono::years kForGood(100);

}  // namespace

void Requests::Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings) {
  Close(id);
  requests_[id] = {
      .settings = settings,
      .tokens = {tokens.begin(), tokens.end()},
      .prompt_length = static_cast<int32_t>(std::ssize(tokens) - settings.output_length())};
}

void Requests::Truncate(uint64_t id, int32_t length) {
  Request* const request = Find(id);
  if (request == nullptr || length < 0 || length > std::ssize(request->tokens)) {
    ++stats_.row_errors;
    return;
  }
  request->tokens.resize(length);
  request->prompt_length = std::min(request->prompt_length, length);
  request->truncated |= length < request->sent;
  request->sent = std::min(request->sent, length);
}

void Requests::Append(uint64_t id, std::span<const int32_t> tokens) {
  Request* const request = Find(id);
  stats_.row_errors += request == nullptr ? 1 : 0;
  if (request == nullptr || tokens.empty()) return;
  request->tokens.insert(request->tokens.end(), tokens.begin(), tokens.end());
  stats_.accepted_tokens +=
      static_cast<int64_t>(std::min(tokens.size() - 1, std::exchange(request->drafted, 0)));
}

void Requests::Close(uint64_t id) {
  auto node = requests_.extract(id);
  if (node && node.mapped().wire_id != 0) closing_.push_back(std::move(node.mapped()));
}

void Requests::NoteDraft(uint64_t id, size_t tokens) {
  stats_.drafted_tokens += static_cast<int64_t>(tokens);
  if (Request* const request = Find(id)) request->drafted = tokens;
}

void Requests::Write(std::span<const uint64_t> ids, std::span<const DraftRow> rows, Step& step) {
  const auto catch_up = [&](Request& request) {
    if (request.wire_id == 0) return;
    if (std::exchange(request.truncated, false)) step.Truncate(request.wire_id, request.sent);
    const int32_t sent = std::exchange(request.sent, static_cast<int32_t>(request.tokens.size()));
    if (sent < request.sent) {
      step.Append(request.wire_id, sent, std::span(request.tokens).subspan(sent));
    }
  };
  WriteOpens(ids, step);
  for (auto& [id, request] : requests_) catch_up(request);
  for (Request& request : closing_) {
    catch_up(request);
    closes_.push_back(request.wire_id);
  }
  closing_.clear();
  for (int i = 0; i < kClosesPerStep && !closes_.empty(); ++i, closes_.pop_back()) {
    step.Close(closes_.back());
  }
  step.message().mutable_drafts()->set_blank_id(0);
  for (size_t row = 0; row < ids.size(); ++row) {
    const Request* const request = Find(ids[row]);
    const uint64_t wire_id = request == nullptr ? 0 : request->wire_id;
    rows.size() == ids.size() ? step.Draft(wire_id, rows[row]) : step.Draft(wire_id);
  }
}

void Requests::WriteOpens(std::span<const uint64_t> ids, Step& step) {
  int64_t tokens_left = options_.open_tokens_per_step;
  int reopens_left = options_.reopens_per_step;
  for (const uint64_t id : ids) {
    Request* const request = Find(id);
    if (request == nullptr || request->wire_id != 0 || tokens_left <= 0) continue;
    if (std::exchange(request->opened_before, true)) {
      if (reopens_left == 0 || Clock::now() < request->open_after) continue;
      --reopens_left;
      ++stats_.reopens;
    }
    request->wire_id = ++last_wire_id_;
    request->sent = static_cast<int32_t>(request->tokens.size());
    request->truncated = false;
    tokens_left -= request->sent + request->settings.hint_size();
    v1::Open& open = *step.message().add_opens() = request->settings;
    open.set_id(request->wire_id);
    open.mutable_tokens()->Assign(request->tokens.begin(), request->tokens.end());
    open.set_output_length(request->sent - request->prompt_length);
  }
}

void Requests::RefuseOpen(uint64_t wire_id, absl::StatusCode code) {
  Request* const request = FindOnWire(wire_id);
  if (request == nullptr) return;
  const bool final = code == absl::StatusCode::kInvalidArgument ||
                     code == absl::StatusCode::kFailedPrecondition ||
                     code == absl::StatusCode::kPermissionDenied;
  Lose(*request, final ? kForGood : std::chrono::seconds(1 << std::min(request->refusals++, 8)));
}

void Requests::Lose(uint64_t wire_id) {
  if (Request* const request = FindOnWire(wire_id)) Lose(*request, {});
}

void Requests::LoseAll(const v1::StepRequest& step) {
  closes_.insert(closes_.end(), step.closes().begin(), step.closes().end());
  for (const Request& request : closing_) closes_.push_back(request.wire_id);
  closing_.clear();
  for (auto& [id, request] : requests_) {
    if (request.wire_id != 0) Lose(request, {});
  }
}

Clock::duration Requests::Jitter(std::chrono::milliseconds span) {
  return Clock::duration(
      std::uniform_int_distribution<Clock::rep>(0, Clock::duration(span).count())(random_));
}

Requests::Request* Requests::Find(uint64_t id) {
  const auto found = requests_.find(id);
  return found == requests_.end() ? nullptr : &found->second;
}

Requests::Request* Requests::FindOnWire(uint64_t wire_id) {
  for (auto& [id, request] : requests_) {
    if (request.wire_id == wire_id) return &request;
  }
  return nullptr;
}

void Requests::Lose(Request& request, Clock::duration delay) {
  closes_.push_back(std::exchange(request.wire_id, 0));
  request.open_after = Clock::now() + delay + Jitter(options_.jitter);
}

}  // namespace draftd::client
