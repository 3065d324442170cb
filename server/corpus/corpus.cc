#include "server/corpus/corpus.h"

#include <algorithm>
#include <utility>

#include "base/random_id.h"

namespace draftd {
namespace {

uint64_t NewCorpusId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

absl::Status Closed() { return absl::AbortedError("the corpus has been dropped"); }

}  // namespace

Corpus::Corpus(const CorpusSpec& spec, CorpusKey key)
    : spec_(spec),
      key_(std::move(key)),
      id_(NewCorpusId()),
      writer_(RandomId()),
      capacity_(*spec.budget, spec.max_lines),
      index_(*spec.backend, *spec.indexer, *spec.budget, spec.max_position),
      counts_(*spec.backend, *spec.counter, *spec.budget) {
  place_.oldest = WallTime();
}

void Corpus::Publish(const Passage& passage) {
  used_.store(true, std::memory_order_relaxed);
  const MutexLock lock(mutex_);
  if (closed()) return;
  const auto append = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return text_.Append(passage); };
  if (!AddPublished(passage.lines(), append)) return;
  if (Replicator* const replicator = spec_.replicator ? spec_.replicator->load() : nullptr) {
    const Stamp stamp = {writer_, published_lines_, WallTime()};
    published_lines_ += passage.lines();
    place_.Note(stamp, passage.lines());
    replicator->OnPublish(key_, stamp, text_, passage.lines());
  }
  FitTextToCapacity();
  BuildIfNeeded();
}

void Corpus::Receive(const Stamp& stamp, std::span<const blend::Line> lines) {
  const MutexLock lock(mutex_);
  if (closed()) return;
  place_.Note(stamp, lines.size());
  const auto append = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return text_.Append(lines); };
  if (!AddPublished(lines.size(), append)) return;
  FitTextToCapacity();
  BuildIfNeeded();
}

bool Corpus::AddPublished(size_t lines, absl::FunctionRef<absl::Status()> append) {
  const size_t needed = LinesWith(lines + (reservation_ ? reservation_->lines : 0));
  if (needed > capacity_.lines()) capacity_.GrowIfWorthwhile(needed);
  if (needed > capacity_.lines() && counts_.Drop()) capacity_.GrowIfWorthwhile(needed);
  const bool added = MakeWayToPublish(lines) && append().ok();
  if (!added) ReportLoss(Loss::kRefused, lines);
  return added;
}

bool Corpus::MakeWayToPublish(size_t lines) {
  if (text_.loaded_lines() == 0) return capacity_.lines() > 0;
  const size_t excess = ExcessWith(lines);
  if (excess > text_.published_lines()) return false;
  if (text_.HasPublishedFirst(excess)) return true;
  // Moving the loaded lines means a new index and a new snapshot. That must make room for enough
  // text to be worth it, and must not leave the corpus without drafts meanwhile.
  return text_.published_lines() >= text_.loaded_lines() / 16 && index_.ServesDuringBuild() &&
         text_.PutPublishedFirst(excess).ok();
}

uint64_t Corpus::LinesOf(uint64_t writer) const {
  const MutexLock lock(mutex_);
  return place_.LinesOf(writer);
}

int64_t Corpus::oldest() const {
  const MutexLock lock(mutex_);
  return place_.oldest;
}

StreamPositions Corpus::positions() const {
  const MutexLock lock(mutex_);
  return place_.positions;
}

void Corpus::SetPositions(const StreamPositions& positions) {
  const MutexLock lock(mutex_);
  place_.positions = positions;
}

absl::StatusOr<CorpusVersion> Corpus::Restore(const CorpusText& text, bool may_expire,
                                              StreamPlace place) {
  const MutexLock lock(mutex_);
  const size_t least = text.loaded_lines() > 0 ? text.loaded_lines() : text.size();
  DRAFTD_RETURN_IF_ERROR(
      capacity_.GrowExactly(std::clamp(capacity_.Affordable(), least, text.size())));
  may_expire_ = may_expire;
  place_ = std::move(place);
  text_ = text;
  const CorpusVersion whole = VersionLocked();
  DRAFTD_RETURN_IF_ERROR(text_.PutPublishedFirst(ExcessWith(0)));
  FitTextToCapacity();
  return whole;
}

bool Corpus::DropBefore(int64_t time) {
  if (oldest() >= time) return false;
  Shrink([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // With no memory even to sort the loads out, the drop still has to hold.
    if (!text_.KeepLoadsSince(time).ok()) {
      ReportLoss(Loss::kMemory, text_.size());
      text_.KeepNewest(0);
    }
    if (text_.size() == 0) closed_ = true;
    // What it has published since the drop comes back from the broker, as another writer's would.
    id_ = NewCorpusId();
    writer_ = RandomId();
    published_lines_ = 0;
    const StreamPlace before = std::exchange(place_, {});
    place_.oldest = std::max(time, WallTime());
    for (const auto& [begin, end, stamp] : text_.loads()) {
      place_.Note(stamp, std::max(end - begin, before.LinesOf(stamp.writer)));
    }
    return text_.size();
  });
  return true;
}

// The headroom lets a small load in without waiting for a new ring.
void Corpus::StartIndexing() {
  const MutexLock lock(mutex_);
  if (text_.size() == 0) return;
  capacity_.GrowWithHeadroom(text_.size()).IgnoreError();
  ReportIndexing(index_.StartBuild(text_, capacity_.lines()));
}

// All that can run out is taken before any line is added: first the place in the memory budget, and
// then the memory itself. That is allocated outside the lock, which every batch needs.
absl::Status Corpus::Load(const CorpusText& added, bool may_expire,
                          const std::optional<Stamp>& stamp) {
  used_.store(true, std::memory_order_relaxed);
  std::shared_ptr<CorpusIndex::Build> stale;
  DRAFTD_ASSIGN_OR_RETURN(const size_t ring_lines, Reserve(added.size(), stale));
  if (stale) std::exchange(stale, nullptr)->Cancel();
  if (ring_lines == 0) return Commit(added, may_expire, stamp, nullptr);
  return Commit(added, may_expire, stamp, CorpusIndex::Allocate(*spec_.backend, ring_lines));
}

absl::StatusOr<size_t> Corpus::Reserve(size_t lines, std::shared_ptr<CorpusIndex::Build>& stale) {
  const MutexLock lock(mutex_);
  if (closed()) return Closed();
  const size_t needed = LinesWith(lines);
  const size_t before = capacity_.lines();
  if (needed > before && !capacity_.GrowWithHeadroom(needed).ok()) {
    counts_.Drop();
    DRAFTD_RETURN_IF_ERROR(capacity_.GrowWithHeadroom(needed));
  }
  reservation_ = {lines, before};
  if (needed <= index_.PlannedLines(text_)) return 0;
  stale = index_.PrepareBuild();
  return capacity_.lines();
}

absl::Status Corpus::Commit(const CorpusText& added, bool may_expire,
                            const std::optional<Stamp>& stamp,
                            absl::StatusOr<std::shared_ptr<blend::CorpusRing>> ring) {
  const MutexLock lock(mutex_);
  const size_t capacity_before = reservation_ ? reservation_->capacity_before : 0;
  reservation_.reset();
  absl::Status status = closed() ? Closed() : ring.status();
  if (status.ok()) status = text_.PutPublishedFirst(ExcessWith(added.size()));
  if (status.ok()) status = text_.Append(added);
  if (!status.ok()) {
    capacity_.ShrinkTo(std::max(capacity_before, text_.size()));
    index_.AbandonBuild();
    return status;
  }
  may_expire_ &= may_expire;
  if (stamp) place_.Note(*stamp, added.size());
  FitTextToCapacity();
  // Requests may have published so much meanwhile that the ring is too small already.
  if (*ring && (*ring)->capacity() >= text_.size()) {
    ReportIndexing(index_.StartBuild(text_, (*ring)->capacity(), *ring));
  }
  BuildIfNeeded();
  return absl::OkStatus();
}

size_t Corpus::BytesToLoad(size_t lines) const {
  const MutexLock lock(mutex_);
  const size_t needed = LinesWith(lines);
  return (needed - std::min(needed, capacity_.lines())) * Capacity::kBytesPerLine;
}

absl::Status Corpus::AwaitIndexed() {
  const SourceUse uses[] = {{shared_from_this()}};
  const uint64_t end = version().end;
  for (Work none;;) {
    bool follows = false;
    {
      const MutexLock lock(mutex_);
      if (closed() || index_.Shows(text_, end)) return absl::OkStatus();
      follows = index_.Follows(text_);
    }
    if (!follows) AwaitBuild();
    DRAFTD_RETURN_IF_ERROR(spec_.batcher->Run(none, uses));
  }
}

void Corpus::AwaitBuild() {
  std::shared_ptr<CorpusIndex::Build> build;
  {
    const MutexLock lock(mutex_);
    build = index_.build();
  }
  if (build) build->result();
}

// A build that is under way may be of older text. The one after it is not.
void Corpus::AwaitCounts() {
  for (int builds = 0;; ++builds) {
    std::shared_ptr<CorpusCounts::Build> build;
    {
      const MutexLock lock(mutex_);
      if (!closed()) ReportIndexing(counts_.Update(text_));
      build = counts_.build();
    }
    if (!build || builds == 2) return;
    build->result();
  }
}

void Corpus::Join(SharedWork& batch, std::span<Row> rows) {
  const MutexLock lock(mutex_);
  if (closed()) return;
  if (std::exchange(joined_batch_, batch.batch_number) != batch.batch_number) {
    ReportIndexing(index_.FinishBuild(text_));
    BuildIfNeeded();
    joined_view_ = index_.Feed(text_, batch);
    joined_counts_ = joined_view_.size() > 0 ? counts_.Share(batch) : blend::CountsView{};
  }
  if (!rows.empty()) used_.store(true, std::memory_order_relaxed);
  for (Row& row : rows) {
    row.blend.corpus = joined_view_;
    row.blend.counts = joined_counts_;
  }
}

std::vector<Token> Corpus::TextAt(int64_t first, size_t count) const {
  std::vector<Token> tokens(count, kSeparator);
  const MutexLock lock(mutex_);
  for (int64_t at = std::max<int64_t>(first, 0); at < first + std::ssize(tokens); ++at) {
    const uint64_t line = index_.origin() + at / blend::kLineTokens;
    if (line < text_.begin() || line >= text_.end()) continue;
    tokens[at - first] = text_.line(line).tokens[at % blend::kLineTokens];
  }
  return tokens;
}

void Corpus::OnFeedsFailed() {
  const MutexLock lock(mutex_);
  index_.DropRing();
}

size_t Corpus::spare_bytes() const {
  const MutexLock lock(mutex_);
  return capacity_.bytes() - text_.size() * Capacity::kBytesPerLine + index_.overlap_bytes() +
         counts_.bytes();
}

size_t Corpus::published_bytes() const {
  const MutexLock lock(mutex_);
  return text_.published_lines() * Capacity::kBytesPerLine;
}

size_t Corpus::DropCounts() {
  const MutexLock lock(mutex_);
  const size_t bytes = counts_.bytes();
  counts_.Drop();
  return bytes;
}

void Corpus::ReleaseSpare() {
  Shrink([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return text_.size(); });
}

void Corpus::KeepPublished(size_t bytes) {
  Shrink([&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const size_t published = text_.published_lines();
    const size_t excess = published - std::min(published, bytes / Capacity::kBytesPerLine);
    return text_.PutPublishedFirst(excess).ok() ? text_.size() - excess : text_.size();
  });
}

void Corpus::Close() {
  Shrink([this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    closed_ = true;
    text_.KeepNewest(0);
    return 0;
  });
}

void Corpus::Shrink(absl::FunctionRef<size_t()> lines) {
  std::shared_ptr<CorpusIndex::Build> stale;
  {
    const MutexLock lock(mutex_);
    capacity_.ShrinkTo(lines());
    FitTextToCapacity();
    counts_.Drop();
    index_.DropRing();
    stale = index_.PrepareBuild();
  }
  if (stale) stale->Cancel();
}

bool Corpus::Expire() {
  const MutexLock lock(mutex_);
  if (!may_expire_ || reservation_) return false;
  closed_ = true;
  ReportLoss(Loss::kIdle, text_.size());
  return true;
}

CorpusInfo Corpus::info() const {
  const MutexLock lock(mutex_);
  return {key_.name, key_.tokenizer_id, text_.size() * blend::kLineTokens,
          capacity_.bytes() + index_.overlap_bytes() + counts_.bytes()};
}

CorpusVersion Corpus::version() const {
  const MutexLock lock(mutex_);
  return VersionLocked();
}

CorpusCopy Corpus::Copy() const {
  const MutexLock lock(mutex_);
  return {key_, VersionLocked(), text_, place_};
}

size_t Corpus::ExcessWith(size_t added) const {
  return std::max(text_.size() + added, capacity_.lines()) - capacity_.lines();
}

size_t Corpus::LinesWith(size_t added) const {
  return std::min(text_.size() + added, spec_.max_lines);
}

CorpusVersion Corpus::VersionLocked() const {
  return {id_, text_.begin(), text_.end(), may_expire_};
}

void Corpus::FitTextToCapacity() {
  const size_t kept = capacity_.lines();
  if (text_.size() <= kept) return;
  ReportLoss(kept == spec_.max_lines ? Loss::kBound : Loss::kMemory, text_.size() - kept);
  text_.KeepNewest(kept);
}

void Corpus::BuildIfNeeded() {
  if (reservation_) return;
  if (index_.NeedsBuild(text_)) {
    // A corpus with no ring may just have been made to give up memory, and must not take it back.
    if (index_.has_ring()) capacity_.GrowIfWorthwhile(text_.size());
    static_cast<void>(index_.PrepareBuild());  // There is none under way.
    ReportIndexing(index_.StartBuild(text_, capacity_.lines()));
  }
  // After the index, which has the first claim on memory.
  ReportIndexing(counts_.Update(text_));
}

void Corpus::ReportLoss(Loss cause, size_t lines) const {
  if (lines > 0) spec_.observer->OnLoss(key_, cause, lines * blend::kLineTokens);
}

void Corpus::ReportIndexing(const absl::Status& status) const {
  if (!status.ok()) spec_.observer->OnIndexFailure(key_, status);
}

}  // namespace draftd
