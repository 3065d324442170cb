#include "server/step/client.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "server/request/grammar_tracker.h"

namespace draftd {
namespace {

[[gnu::cold]] absl::Status DraftedTwice(RequestId id) {
  return absl::InvalidArgumentError(absl::StrCat("request ", id, " is in drafts twice"));
}

[[gnu::cold]] absl::Status UnknownRequest(RequestId id) {
  return absl::NotFoundError(absl::StrCat("request ", id, " is not open"));
}

// Takes the first `count` values off a flat column.
template <typename T>
std::span<const T> TakeFront(std::span<const T>& column, int32_t count) {
  return std::exchange(column, column.subspan(count)).first(count);
}

absl::Status AddMask(Request& request, int32_t length, std::span<const Token> path,
                     GrammarTracker::TimePoint deadline, Masks& masks) {
  if (request.grammar() == nullptr) return absl::FailedPreconditionError("it has no grammar");
  if (length != request.history().length()) {
    return absl::AbortedError(
        absl::StrCat("its history has ", request.history().length(), " tokens, not ", length));
  }
  return request.grammar()->AddMask(request.history().output(), path, deadline, masks);
}

template <typename T>
void PrefetchObject(const T& object) {
  for (size_t at = 0; at < sizeof(T); at += 64) {
    Prefetch(reinterpret_cast<const char*>(&object) + at);
  }
}

}  // namespace

absl::Status Client::Step(const StepInput& step, StepOutput& output) {
  const MutexLock lock(mutex_);
  if (step.sequence < sequence_) {
    return absl::AbortedError(
        absl::StrCat("step ", step.sequence, " arrived after step ", sequence_));
  }
  sequence_ = step.sequence;
  return Guarded([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { ApplyStep(step, output); });
}

void Client::FinishStep(const StepInput& step, const StepOutput& output) {
  const MutexLock lock(mutex_);
  activity_.Add(step, output);
  ApplyResults();
}

ClientActivity Client::activity() const {
  const MutexLock lock(mutex_);
  return activity_;
}

absl::Status Client::Guarded(absl::FunctionRef<void()> work) {
  absl::Status status = Catching(work);
  if (!status.ok()) {
    last_step_ = {};
    requests_.clear();
  }
  request_count_.store(requests_.size(), std::memory_order_relaxed);
  return status;
}

void Client::ApplyStep(const StepInput& step, StepOutput& output) {
  StepPlan plan = std::exchange(last_step_, {}).PlanNext();
  ++step_count_;
  changed_.clear();
  ApplyChanges(step, output);
  Draft(std::move(plan), step, output);
  for (size_t row = 0; row < step.closes.size(); ++row) {
    Report(Section::kCloses, row, step.closes[row], CloseRequest(step.closes[row]), output);
  }
  if (!changed_.empty() || !step.closes.empty()) last_change_ = step.sequence;
  output.last_change = last_change_;
}

void Client::ApplyResults() {
  Guarded([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    last_step_.ApplyResults();
  }).IgnoreError();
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
  ApplyAppends(step, output);
  TakeForecasts(Section::kForecasts, step.forecasts, output);
  TakeForecasts(Section::kHeadForecasts, step.head_forecasts, output);
}

// This thread may have woken on another core, or after a forward pass, with nothing in its cache.
// So each request is fetched a few rows ahead, and then what it points to.
void Client::ApplyAppends(const StepInput& step, StepOutput& output) {
  constexpr size_t kAhead = 4;
  const size_t rows = step.appends.ids.size();
  entries_.assign(rows + 2 * kAhead, nullptr);
  for (size_t row = 0; row < rows; ++row) entries_[row] = Find(step.appends.ids[row]);
  std::span<const Token> column = step.appends.tokens;
  for (size_t row = 0; row < rows; ++row) {
    if (const Entry* const far = entries_[row + 2 * kAhead]) PrefetchObject(*far);
    if (const Entry* const near = entries_[row + kAhead]) near->request.Prefetch();
    const RequestId id = step.appends.ids[row];
    const auto tokens = TakeFront(column, step.appends.counts[row]);
    if (entries_[row] == nullptr) {
      Report(Section::kAppends, row, id, UnknownRequest(id), output);
      continue;
    }
    NoteChange(*entries_[row]);
    Report(Section::kAppends, row, id,
           entries_[row]->request.Append(step.appends.offsets[row], tokens, output), output);
  }
}

// They are only advice, so even columns that do not fit fail these rows and not the step.
void Client::TakeForecasts(Section section, ForecastColumns columns, StepOutput& output) {
  const absl::Status shape = CheckForecastColumns(columns, resources_.limits);
  const auto ids =
      columns.ids.first(std::min<size_t>(columns.ids.size(), resources_.limits.step_rows));
  const auto take = [&](RequestId id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    DRAFTD_RETURN_IF_ERROR(shape);
    const ForwardPass pass = columns.TakeFront();
    DRAFTD_ASSIGN_OR_RETURN(Request* const request, FindToChange(id));
    return section == Section::kForecasts ? request->TakeForecasts(pass, output.forecasts)
                                          : request->TakeHeadForecasts(pass, output.forecasts);
  };
  for (size_t row = 0; row < ids.size(); ++row) {
    Report(section, row, ids[row], take(ids[row]), output);
  }
}

void Client::Draft(StepPlan plan, const StepInput& step, StepOutput& output) {
  const StepInput::Drafts& drafts = step.drafts;
  std::span<const Token> provisional = drafts.provisional_tokens;
  std::span<const uint32_t> masks = drafts.masks;
  for (size_t row = 0; row < drafts.ids.size(); ++row) {
    const int32_t count = drafts.provisional_counts.empty() ? 0 : drafts.provisional_counts[row];
    const int32_t words =
        drafts.mask_counts.empty() ? 0 : drafts.mask_counts[row] * drafts.mask_words[row];
    PlanDraft(plan, {drafts, row, TakeFront(provisional, count), TakeFront(masks, words)});
  }
  // Before the step waits for other grammars, which might stand in line behind these.
  for (const RequestId id : step.closes) {
    Entry* const entry = Find(id);
    if (entry == nullptr || entry->planned_in == step_count_) continue;
    if (GrammarTracker* const grammar = entry->request.grammar()) grammar->GiveUp();
  }
  // Upkeep does not wait for a draft, or the first draft after a pause would find a long lag.
  for (Entry* entry : changed_) {
    if (entry->planned_in == step_count_) continue;
    plan.AddRow(entry->request);
    NotePlanned(plan, *entry);
  }
  for (const RequestId id : step.closes) {
    if (Entry* const entry = Find(id)) plan.Publish(entry->request, /*closing=*/true);
  }
  for (Entry* entry : changed_) plan.Publish(entry->request, /*closing=*/false);

  last_step_ = std::move(plan).Run(resources_, step, output.times);
  last_step_.WriteDrafts(drafts, output);
  for (size_t row = 0; row < drafts.ids.size(); ++row) {
    if (drafts.ids[row] == drafts.blank_id) continue;
    Report(Section::kDrafts, row, drafts.ids[row], last_step_.status(row), output);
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
    NoteChange(requests_.emplace(open.id, Entry{open.id, std::move(request)}).first->second);
  }
  return absl::OkStatus();
}

absl::Status Client::ForkRequest(RequestId id, RequestId parent_id) {
  DRAFTD_RETURN_IF_ERROR(CheckNewId(id));
  DRAFTD_ASSIGN_OR_RETURN(Request* const parent, FindToChange(parent_id));
  DRAFTD_ASSIGN_OR_RETURN(Request fork, parent->Fork());
  NoteChange(requests_.emplace(id, Entry{id, std::move(fork)}).first->second);
  return absl::OkStatus();
}

absl::Status Client::CloseRequest(RequestId id) {
  const auto node = requests_.extract(id);
  if (!node) return UnknownRequest(id);
  if (node.mapped().planned_in == step_count_) last_step_.Forget(node.mapped().row);
  return absl::OkStatus();
}

inline void Client::PlanDraft(StepPlan& plan, const AskedDraft& row) {
  const RequestId id = row.columns.ids[row.index];
  // A step mostly drafts for what it has appended to, in the same order.
  Entry* const entry =
      row.index < changed_.size() && changed_[row.index]->id == id ? changed_[row.index] : Find(id);
  if (entry == nullptr) return plan.AddFailedRow(UnknownRequest(id));
  if (entry->planned_in == step_count_) return plan.AddFailedRow(DraftedTwice(id));
  // One that was refused still needs a row for its upkeep.
  if (plan.AddRow(entry->request, row)) NotePlanned(plan, *entry);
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
  Entry* const entry = Find(id);
  if (entry == nullptr) return UnknownRequest(id);
  NoteChange(*entry);
  return &entry->request;
}

Client::Entry* Client::Find(RequestId id) {
  const auto found = requests_.find(id);
  return found == requests_.end() ? nullptr : &found->second;
}

void Client::NoteChange(Entry& entry) {
  if (std::exchange(entry.changed_in, step_count_) != step_count_) changed_.push_back(&entry);
}

void Client::NotePlanned(const StepPlan& plan, Entry& entry) const {
  entry.planned_in = step_count_;
  entry.row = plan.size() - 1;
}

std::optional<int32_t> Client::LengthOf(RequestId id) const {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return std::nullopt;
  return found->second.request.history().length();
}

absl::StatusOr<std::vector<Token>> Client::ReadHistory(RequestId id) const {
  const MutexLock lock(mutex_);
  const auto found = requests_.find(id);
  if (found == requests_.end()) return UnknownRequest(id);
  const std::span<const Token> tokens = found->second.request.history().tokens();
  return std::vector<Token>(tokens.begin(), tokens.end());
}

absl::StatusOr<Masks> Client::MakeMasks(const MaskPositions& positions) {
  const MutexLock lock(mutex_);
  if (positions.sequence > sequence_) {
    return absl::AbortedError(absl::StrCat("step ", positions.sequence, " has not been applied"));
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  Masks masks;
  std::span<const Token> paths = positions.path_tokens;
  for (size_t row = 0; row < positions.ids.size(); ++row) {
    Entry* const entry = Find(positions.ids[row]);
    if (entry == nullptr) return UnknownRequest(positions.ids[row]);
    const absl::Status status =
        AddMask(entry->request, positions.lengths[row],
                TakeFront(paths, positions.path_counts[row]), deadline, masks);
    if (status.ok()) continue;
    return absl::Status(status.code(), absl::StrCat("request ", entry->id, ": ", status.message()));
  }
  return masks;
}

absl::StatusOr<std::vector<RequestInfo>> Client::Inspect(std::optional<RequestId> id) {
  std::vector<RequestInfo> infos;
  {
    const MutexLock lock(mutex_);
    ApplyResults();
    for (const auto& [entry_id, entry] : requests_) {
      if (id.value_or(entry_id) != entry_id) continue;
      RequestInfo& info = infos.emplace_back(entry.request.info());
      info.id = entry_id;
      info.name = entry.name();
    }
  }
  if (id && infos.empty()) return UnknownRequest(*id);
  std::ranges::sort(infos, {}, &RequestInfo::id);
  return infos;
}

void Client::Explain(absl::string_view client_id, RequestSearch& search) {
  const MutexLock lock(mutex_);
  ApplyResults();
  std::vector<Entry*> matches;
  for (auto& [id, entry] : requests_) {
    if (search.Matches(entry.name())) matches.push_back(&entry);
  }
  search.found += static_cast<int32_t>(matches.size());
  std::ranges::sort(matches, {}, &Entry::id);
  for (Entry* entry : matches) {
    if (search.explained.size() == RequestSearch::kMostExplained) break;
    Explanation& explained =
        search.explained.emplace_back(entry->request.Explain(search.last_tokens));
    explained.client_id = std::string(client_id);
    explained.name = entry->name();
  }
}

std::string Client::Entry::name() const {
  return request.name().empty() ? absl::StrCat(id) : request.name();
}

}  // namespace draftd
