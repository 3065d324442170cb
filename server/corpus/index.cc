#include "server/corpus/index.h"

#include <algorithm>
#include <utility>

namespace draftd {

using blend::CorpusRing;
using blend::kLineTokens;

absl::StatusOr<std::shared_ptr<CorpusRing>> CorpusIndex::Allocate(Backend& backend, size_t lines) {
  return Catching([&]() -> absl::StatusOr<std::shared_ptr<CorpusRing>> {
    return CorpusRing::Allocate({&backend.memory(), &MemoryBudget::Unlimited()}, lines);
  });
}

bool CorpusIndex::NeedsBuild(const CorpusText& text) const {
  if (build_ || text.size() == 0) return false;
  return !Follows(text) && !BackingOff();
}

size_t CorpusIndex::PlannedLines(const CorpusText& text) const {
  if (build_) return build_->done() && !build_->result().ok() ? 0 : build_lines_;
  return Follows(text) ? ring_lines() : 0;
}

bool CorpusIndex::Shows(const CorpusText& text, uint64_t end) const {
  if (text.size() == 0) return true;
  if (!build_ && !Follows(text) && BackingOff()) return true;
  return ring_.lines && ring_.end >= end && ring_.end <= text.begin() + ring_lines();
}

bool CorpusIndex::ServesDuringBuild() const {
  return ring_.lines && (overlap_.bytes() > 0 ||
                         budget_.Room(MemoryBudget::Purpose::kCorpus) >= ring_.lines->bytes());
}

std::shared_ptr<CorpusIndex::Build> CorpusIndex::PrepareBuild() {
  if (ring_.lines && overlap_.bytes() == 0) {
    auto charge = budget_.TakeIfFree(ring_.lines->bytes(), MemoryBudget::Purpose::kCorpus);
    if (charge.ok()) {
      overlap_ = *std::move(charge);
    } else {
      DropRing();
    }
  }
  catching_up_ = false;
  return std::exchange(build_, nullptr);
}

absl::Status CorpusIndex::StartBuild(const CorpusText& text, size_t lines,
                                     std::shared_ptr<CorpusRing> allocated) {
  // Positions are kept if they can be, since the cursors of running requests hold them.
  const uint64_t origin = NearsOverflow(ring_, text) ? text.begin() : ring_.origin;
  const absl::Status status = Catching([&] {
    build_ = indexer_.Start<Ring>([&backend = backend_, text, origin, lines,
                                   ring = std::move(allocated)]() mutable -> absl::StatusOr<Ring> {
      if (!ring) {
        DRAFTD_ASSIGN_OR_RETURN(ring, Allocate(backend, lines));
      }
      const auto begin = static_cast<blend::Position>((text.begin() - origin) * kLineTokens);
      const auto line = [&](size_t i) -> const blend::Line& { return text.line(text.begin() + i); };
      DRAFTD_RETURN_IF_ERROR(ring->Fill(backend, begin, text.size(), line));
      return Ring{std::move(ring), origin, text.end()};
    });
  });
  build_lines_ = lines;
  retry_at_ = {};
  return status.ok() ? status : Fail(status);
}

absl::Status CorpusIndex::FinishBuild(const CorpusText& text) {
  if (!build_ || !build_->done()) return absl::OkStatus();
  const auto build = std::exchange(build_, nullptr);
  const absl::StatusOr<Ring>& built = build->result();
  if (!built.ok()) return Fail(built.status());
  catching_up_ = ring_.lines && built->end < ring_.end && built->end >= text.begin() &&
                 !NearsOverflow(*built, text);
  if (catching_up_) {
    build_ = build;
  } else {
    ring_ = *built;
    overlap_.Release();
  }
  return absl::OkStatus();
}

blend::SourceView CorpusIndex::Feed(const CorpusText& text, SharedWork& batch) {
  if (!ring_.lines) return {};
  const blend::SourceView view = ring_.lines->view();
  batch.held.push_back(ring_.lines);
  Ring& fed = catching_up_ ? *build_->result() : ring_;
  if (catching_up_) batch.held.push_back(fed.lines);
  if (fed.end < text.begin() || NearsOverflow(fed, text)) return view;
  // A ring that is being replaced is fed so that new text shows at once. A long backlog would only
  // slow every step, and the new ring will hold it.
  constexpr size_t kLongestBacklog = 1024;
  if (!catching_up_ && build_ && !Follows(text) && text.end() - fed.end > kLongestBacklog) {
    return view;
  }
  const size_t count =
      std::min({text.end() - fed.end, batch.feed_allowance, fed.lines->capacity()});
  batch.feed_allowance -= count;
  for (size_t i = 0; i < count; ++i) {
    // The place comes first: a feed that has been made must be in the batch.
    blend::Feed& feed = batch.work.feeds.emplace_back();
    feed = fed.lines->MakeFeed(text.line(fed.end++));
  }
  return view;
}

void CorpusIndex::DropRing() {
  if (std::exchange(catching_up_, false)) build_ = nullptr;
  ring_.lines = nullptr;
  overlap_.Release();
}

bool CorpusIndex::Follows(const CorpusText& text) const {
  return text.size() <= ring_lines() && ring_.end >= text.begin() && !NearsOverflow(ring_, text);
}

bool CorpusIndex::NearsOverflow(const Ring& ring, const CorpusText& text) const {
  return (text.end() - ring.origin) * kLineTokens > max_position_;
}

absl::Status CorpusIndex::Fail(absl::Status cause) {
  overlap_.Release();
  retry_at_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  return cause;
}

}  // namespace draftd
