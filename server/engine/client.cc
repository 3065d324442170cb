#include "server/engine/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace draftd {
namespace {

absl::Status UnknownRequest(RequestId id) {
  return absl::NotFoundError(absl::StrCat("request ", id, " is not open"));
}

// Takes the first `count` values off a flat column.
template <typename T>
std::span<const T> TakeFront(std::span<const T>& column, int32_t count) {
  return std::exchange(column, column.subspan(count)).first(count);
}

}  // namespace

absl::Status Client::Step(const StepInput& step, StepOutput& output) {
  const MutexLock lock(mutex_);
  if (step.sequence < sequence_) {
    return absl::AbortedError(
        absl::StrCat("step ", step.sequence, " arrived after step ", sequence_));
  }
  sequence_ = step.sequence;
  ++step_count_;
  changed_.clear();

  ApplyChanges(step, output);
  Draft(step, output);
  for (size_t row = 0; row < step.closes.size(); ++row) {
    const RequestId id = step.closes[row];
    if (requests_.erase(id) == 0) Report(Section::kCloses, row, id, UnknownRequest(id), output);
  }
  return absl::OkStatus();
}

void Client::ApplyChanges(const StepInput& step, StepOutput& output) {
  for (size_t row = 0; row < step.opens.size(); ++row) {
    Report(Section::kOpens, row, step.opens[row].id, OpenRequest(step.opens[row], *step.caller),
           output);
  }
  for (size_t row = 0; row < step.forks.ids.size(); ++row) {
    const RequestId id = step.forks.ids[row];
    Report(Section::kForks, row, id, ForkRequest(id, step.forks.parent_ids[row]), output);
  }
  for (size_t row = 0; row < step.truncates.ids.size(); ++row) {
    const RequestId id = step.truncates.ids[row];
    const auto request = FindToChange(id);
    Report(Section::kTruncates, row, id,
           request.ok() ? (*request)->Truncate(step.truncates.lengths[row]) : request.status(),
           output);
  }
  std::span<const Token> column = step.appends.tokens;
  for (size_t row = 0; row < step.appends.ids.size(); ++row) {
    const RequestId id = step.appends.ids[row];
    const auto tokens = TakeFront(column, step.appends.counts[row]);
    const auto request = FindToChange(id);
    Report(Section::kAppends, row, id,
           request.ok() ? (*request)->Append(step.appends.offsets[row], tokens) : request.status(),
           output);
  }
}

void Client::Draft(const StepInput& step, StepOutput& output) {
  const StepInput::Drafts& drafts = step.drafts;
  plan_.Clear();
  std::span<const Token> provisional = drafts.provisional_tokens;
  std::span<const uint32_t> masks = drafts.masks;
  for (size_t row = 0; row < drafts.ids.size(); ++row) {
    const int32_t count = drafts.provisional_counts.empty() ? 0 : drafts.provisional_counts[row];
    const int32_t words =
        drafts.mask_counts.empty() ? 0 : drafts.mask_counts[row] * drafts.mask_words[row];
    absl::Status status =
        PlanDraft({drafts, row, TakeFront(provisional, count), TakeFront(masks, words)});
    if (!status.ok()) plan_.AddRefusedRow(std::move(status));
  }
  // Upkeep does not wait for a draft, or the first draft after a pause would find a long lag.
  for (Entry* entry : changed_) {
    if (entry->planned_in != step_count_) plan_.AddRow(entry->request, {});
  }
  for (const RequestId id : step.closes) {
    if (const auto found = requests_.find(id); found != requests_.end()) {
      plan_.Publish(found->second.request, /*closing=*/true);
    }
  }
  for (Entry* entry : changed_) plan_.Publish(entry->request, /*closing=*/false);

  plan_.Run(resources_.batcher, step);
  plan_.WriteDrafts(drafts, output);
  for (size_t row = 0; row < drafts.ids.size(); ++row) {
    Report(Section::kDrafts, row, drafts.ids[row], plan_.status(row), output);
  }
}

absl::Status Client::OpenRequest(Open open, const Caller& caller) {
  DRAFTD_ASSIGN_OR_RETURN(open.corpus.tenant, caller.TenantFor(open.corpus.tenant));
  const auto old = requests_.find(open.id);
  const bool replacing = open.replace && old != requests_.end();
  if (!replacing) DRAFTD_RETURN_IF_ERROR(CheckNewId(open.id));
  DRAFTD_ASSIGN_OR_RETURN(Request request, Request::Create(resources_, open));
  if (replacing) {
    old->second.request = std::move(request);
    NoteChange(old->second);
  } else {
    NoteChange(requests_.emplace(open.id, Entry{std::move(request)}).first->second);
  }
  return absl::OkStatus();
}

absl::Status Client::ForkRequest(RequestId id, RequestId parent_id) {
  DRAFTD_RETURN_IF_ERROR(CheckNewId(id));
  DRAFTD_ASSIGN_OR_RETURN(Request* const parent, FindToChange(parent_id));
  DRAFTD_ASSIGN_OR_RETURN(Request fork, parent->Fork());
  NoteChange(requests_.emplace(id, Entry{std::move(fork)}).first->second);
  return absl::OkStatus();
}

absl::Status Client::PlanDraft(const DraftRow& row) {
  const RequestId id = row.columns.ids[row.index];
  const auto found = requests_.find(id);
  if (found == requests_.end()) return UnknownRequest(id);
  Entry& entry = found->second;
  if (entry.planned_in == step_count_) {
    return absl::InvalidArgumentError(absl::StrCat("request ", id, " is in drafts twice"));
  }
  DRAFTD_ASSIGN_OR_RETURN(const DraftCall call, entry.request.PlanDraft(row));
  entry.planned_in = step_count_;
  plan_.AddRow(entry.request, call);
  return absl::OkStatus();
}

absl::Status Client::CheckNewId(RequestId id) const {
  if (requests_.contains(id)) {
    return absl::AlreadyExistsError(absl::StrCat("request ", id, " is open already"));
  }
  if (std::ssize(requests_) >= resources_.limits.client_requests) {
    return absl::ResourceExhaustedError(absl::StrCat("the client has reached the limit of ",
                                                     resources_.limits.client_requests,
                                                     " open requests"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Request*> Client::FindToChange(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return UnknownRequest(id);
  NoteChange(found->second);
  return &found->second.request;
}

void Client::NoteChange(Entry& entry) {
  if (std::exchange(entry.changed_in, step_count_) != step_count_) changed_.push_back(&entry);
}

void Client::Report(Section section, size_t row, RequestId id, const absl::Status& status,
                    StepOutput& output) const {
  if (status.ok()) return;
  ItemError error = {section, static_cast<int32_t>(row), id, status, std::nullopt};
  if (const auto found = requests_.find(id); found != requests_.end()) {
    error.length = found->second.request.history().length();
  }
  output.errors.push_back(std::move(error));
}

absl::StatusOr<std::vector<Token>> Client::ReadHistory(RequestId id) const {
  const MutexLock lock(mutex_);
  const auto found = requests_.find(id);
  if (found == requests_.end()) return UnknownRequest(id);
  const std::span<const Token> tokens = found->second.request.history().tokens();
  return std::vector<Token>(tokens.begin(), tokens.end());
}

absl::StatusOr<std::vector<RequestInfo>> Client::Inspect(std::optional<RequestId> id) const {
  std::vector<RequestInfo> infos;
  {
    const MutexLock lock(mutex_);
    for (const auto& [entry_id, entry] : requests_) {
      if (id.value_or(entry_id) == entry_id) infos.emplace_back(entry.request.info()).id = entry_id;
    }
  }
  if (id && infos.empty()) return UnknownRequest(*id);
  std::ranges::sort(infos, {}, &RequestInfo::id);
  return infos;
}

}  // namespace draftd
