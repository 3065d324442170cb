#include "server/engine/corpus/corpus.h"

#include <algorithm>
#include <utility>

namespace draftd {
namespace {

using blend::CorpusRing;
using blend::kLineTokens;

absl::StatusOr<std::unique_ptr<CorpusRing>> BuildRing(const CorpusSpec& spec, const CorpusLog& log,
                                                      uint64_t origin, size_t capacity) {
  std::vector<Token> tokens;
  std::vector<blend::Tag> tags;
  tokens.reserve(log.size() * kLineTokens);
  for (uint64_t number = log.begin(); number < log.end(); ++number) {
    const blend::Line& line = log.line(number);
    tokens.insert(tokens.end(), std::begin(line.tokens), std::end(line.tokens));
    tags.push_back(line.tag);
  }
  const auto begin = static_cast<blend::Position>((log.begin() - origin) * kLineTokens);
  return CorpusRing::Build(*spec.backend, spec.device, tokens, tags, begin, capacity);
}

}  // namespace

Corpus::Corpus(const CorpusSpec& spec, std::string tokenizer_id)
    : spec_(spec), tokenizer_id_(std::move(tokenizer_id)), log_(spec.host) {}

void Corpus::Publish(const Passage& passage) {
  used_.store(true, std::memory_order_relaxed);
  const MutexLock lock(mutex_);
  if (!log_.Append(passage).ok()) {
    KeepNewest(log_.size() - log_.size() / 4, Eviction::kMemory);
    log_.Append(passage).IgnoreError();
  }
  KeepNewest(spec_.max_lines, Eviction::kBound);
  Maintain();
}

absl::Status Corpus::Load(CorpusLog lines, Fit fit) {
  used_.store(true, std::memory_order_relaxed);
  const MutexLock lock(mutex_);
  if (fit == Fit::kExact) fit_ = fit;
  const size_t size = std::min(log_.size() + lines.size(), spec_.max_lines);
  if (size > capacity()) {
    DRAFTD_RETURN_IF_ERROR(spec_.device.Take(CorpusRing::BytesFor(CapacityFor(size))).status());
  }
  log_.Splice(std::move(lines));
  KeepNewest(spec_.max_lines, Eviction::kBound);
  Maintain();
  return absl::OkStatus();
}

blend::SourceView Corpus::Bind(CorpusBatch& batch) {
  const MutexLock lock(mutex_);
  if (std::exchange(bound_batch_, batch.number) == batch.number) return bound_view_;
  used_.store(true, std::memory_order_relaxed);
  TakeBuild();
  Maintain();
  bound_view_ = ring_.lines ? ring_.lines->view() : blend::SourceView{};
  if (!ring_.lines) return bound_view_;
  batch.rings.push_back(ring_.lines);
  if (ring_.end >= log_.begin() && !NearsOverflow()) {
    const size_t count = std::min({log_.end() - ring_.end, batch.feed_allowance, capacity()});
    batch.feed_allowance -= count;
    for (size_t i = 0; i < count; ++i) {
      batch.work.feeds.push_back(ring_.lines->MakeFeed(log_.line(ring_.end++)));
    }
  }
  return bound_view_;
}

void Corpus::Discard() {
  const MutexLock lock(mutex_);
  ring_.lines = nullptr;
}

void Corpus::ShrinkTo(size_t bytes) {
  const MutexLock lock(mutex_);
  build_ = nullptr;
  ring_.lines = nullptr;
  fit_ = Fit::kExact;
  KeepNewest(bytes / kCorpusBytesPerToken / kLineTokens, Eviction::kMemory);
}

std::pair<uint64_t, uint64_t> Corpus::lines() const {
  const MutexLock lock(mutex_);
  return {log_.begin(), log_.end()};
}

CorpusLog Corpus::text() const {
  const MutexLock lock(mutex_);
  return log_;
}

bool Corpus::Shows(uint64_t end) const {
  const MutexLock lock(mutex_);
  if (end <= log_.begin() || log_.size() == 0) return true;
  return ring_.lines && ring_.end >= end && ring_.end <= log_.begin() + capacity();
}

absl::Status Corpus::AwaitBuild() {
  std::shared_ptr<Build> build;
  {
    const MutexLock lock(mutex_);
    build = build_;
  }
  return build ? build->result().status() : absl::OkStatus();
}

CorpusInfo Corpus::info() const {
  const MutexLock lock(mutex_);
  return {.tokenizer_id = tokenizer_id_,
          .tokens = log_.size() * kLineTokens,
          .bytes = log_.bytes() + (ring_.lines ? ring_.lines->bytes() : 0)};
}

size_t Corpus::capacity() const { return ring_.lines ? ring_.lines->capacity() : 0; }

size_t Corpus::CapacityFor(size_t lines) const {
  constexpr size_t kLeastLines = 32;
  const size_t headroom = ring_.lines || fit_ == Fit::kRoomy ? lines / 4 : 0;
  return std::min(spec_.max_lines, std::max(kLeastLines, lines + headroom));
}

void Corpus::KeepNewest(size_t lines, Eviction cause) {
  if (lines >= log_.size()) return;
  spec_.observer->OnEviction(cause, (log_.size() - lines) * kLineTokens);
  log_.KeepNewest(lines);
}

bool Corpus::NearsOverflow() const {
  return (log_.end() - ring_.origin) * kLineTokens > spec_.max_position;
}

void Corpus::TakeBuild() {
  if (!build_ || !build_->done()) return;
  const auto build = std::exchange(build_, nullptr);
  if (const absl::StatusOr<Ring>& built = build->result(); built.ok()) {
    ring_ = *built;
  } else if (absl::IsResourceExhausted(built.status())) {
    GiveUpText();
  }
}

void Corpus::Maintain() {
  while (!build_ && log_.size() > 0 &&
         (log_.size() > capacity() || ring_.end < log_.begin() || NearsOverflow()) &&
         !StartBuild().ok()) {
    GiveUpText();
  }
}

absl::Status Corpus::StartBuild() {
  const size_t lines = log_.size() > capacity() ? CapacityFor(log_.size()) : capacity();
  auto reservation = std::make_shared<MemoryBudget::Charge>();
  DRAFTD_ASSIGN_OR_RETURN(*reservation, spec_.device.Take(CorpusRing::BytesFor(lines)));
  // Positions are kept if they can be, since the cursors of running requests hold them.
  const uint64_t origin = NearsOverflow() ? log_.begin() : ring_.origin;
  build_ = spec_.indexer->Start<absl::StatusOr<Ring>>(
      [spec = spec_, log = log_, origin, lines, reservation]() -> absl::StatusOr<Ring> {
        reservation->Release();
        DRAFTD_ASSIGN_OR_RETURN(auto ring, BuildRing(spec, log, origin, lines));
        return Ring{std::move(ring), origin, log.end()};
      });
  return absl::OkStatus();
}

// In order of loss: what the present ring has no room for; that ring; an eighth of the text.
void Corpus::GiveUpText() {
  if (!ring_.lines) {
    KeepNewest(log_.size() * 7 / 8, Eviction::kMemory);
  } else if (log_.size() > capacity()) {
    KeepNewest(capacity(), Eviction::kMemory);
  } else {
    ring_.lines = nullptr;
  }
}

}  // namespace draftd
