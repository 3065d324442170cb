#include "server/request/grammar_tracker.h"

#include "absl/strings/str_cat.h"
#include "server/grammar/masks.h"

namespace draftd {

absl::StatusOr<std::unique_ptr<GrammarTracker>> GrammarTracker::Create(grammar::Store& store,
                                                                       const Open& open,
                                                                       MemoryBudget& budget) {
  std::unique_ptr<GrammarTracker> tracker(new GrammarTracker(budget));
  const auto compile = [&] {
    const std::string& tenant = open.corpus.tenant;
    if (open.vocabulary) DRAFTD_RETURN_IF_ERROR(store.Register(tenant, *open.vocabulary, budget));
    DRAFTD_ASSIGN_OR_RETURN(tracker->compilation_, store.Compile(tenant, *open.grammar, budget));
    tracker->start_after_.assign(open.grammar->start_after.begin(),
                                 open.grammar->start_after.end());
    return absl::OkStatus();
  };
  absl::Status status = compile();
  if (absl::IsNotFound(status)) return status;
  if (!status.ok()) tracker->Fail(std::move(status));
  return tracker;
}

std::unique_ptr<GrammarTracker> GrammarTracker::Fork() const {
  std::unique_ptr<GrammarTracker> fork(new GrammarTracker(budget_));
  fork->compilation_ = compilation_;
  fork->start_after_ = start_after_;
  if (matcher_) fork->matcher_.emplace(*matcher_);
  fork->followed_ = followed_;
  fork->status_ = status_;
  fork->unreported_ = !status_.ok();
  fork->sent_ = sent_;
  fork->Check();
  return fork;
}

void GrammarTracker::Truncate(int32_t output_length) {
  sent_.Forget();
  if (!compilation_ || output_length > followed_) return;
  followed_ = output_length;
  status_ = absl::OkStatus();
}

void GrammarTracker::AwaitCompiled(TimePoint deadline) const {
  if (compilation_ && !compilation_->done()) compilation_->Await(deadline);
}

grammar::Matcher* GrammarTracker::Follow(std::span<const Token> output, TimePoint deadline) {
  if (!status_.ok() || !compilation_->done()) return nullptr;
  if (!compilation_->result().ok()) return Fail(compilation_->result().status()), nullptr;
  if (!matcher_) matcher_.emplace(*compilation_->result(), start_after_);
  matcher_->Rewind(followed_);
  for (int32_t pushed = 1; followed_ < std::ssize(output); ++followed_, ++pushed) {
    // A step's own tokens are always followed.
    if (pushed % (2 * kMaxDraftTokens) == 0 &&
        (!Check() || std::chrono::steady_clock::now() > deadline)) {
      return nullptr;
    }
    if (matcher_->Push(output[followed_])) continue;
    if (!Check()) return nullptr;
    status_ = absl::FailedPreconditionError(
        absl::StrCat("the grammar does not allow token ", followed_, " of the output"));
    // An engine that runs ahead of its GPU may take one more step before it sees the end.
    unreported_ = !matcher_->ended();
    return nullptr;
  }
  return &*matcher_;
}

bool GrammarTracker::Check() {
  if (!matcher_) return compilation_ != nullptr;
  absl::Status status = matcher_->status();
  if (status.ok()) status = PayForMatcher();
  if (!status.ok()) Fail(status);
  return status.ok();
}

absl::Status GrammarTracker::PayForMatcher() {
  const size_t bytes = matcher_->bytes();
  if (bytes <= charge_.bytes()) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(auto more, budget_.Take(bytes + bytes / 4 - charge_.bytes()));
  charge_.Add(std::move(more));
  return absl::OkStatus();
}

absl::Status GrammarTracker::AddMask(std::span<const Token> output, std::span<const Token> path,
                                     TimePoint deadline, Masks& masks) {
  grammar::Matcher* const matcher = Follow(output, deadline);
  DRAFTD_RETURN_IF_ERROR(status_);
  if (matcher == nullptr) return absl::UnavailableError("its grammar is not ready");
  DRAFTD_RETURN_IF_ERROR(matcher->refusal());
  const int32_t width = matcher->vocabulary().mask_words();
  if (std::exchange(masks.width, width) != width && !masks.words.empty()) {
    return absl::InvalidArgumentError("its vocabulary is not the size of the others'");
  }
  DRAFTD_RETURN_IF_ERROR(grammar::CheckMaskWords(masks.words.size() + width));
  masks.words.resize(masks.words.size() + width);
  grammar::FillPathMask(*matcher, path, std::span(masks.words).last(width));
  Check();
  return status_;
}

void GrammarTracker::Fail(absl::Status cause) {
  status_ = std::move(cause);
  unreported_ = true;
  matcher_.reset();
  compilation_ = nullptr;
  charge_.Release();
}

}  // namespace draftd
