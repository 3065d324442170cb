#include "kernels/runtime/memory_budget.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {

MemoryBudget::Charge& MemoryBudget::Charge::operator=(Charge&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  std::swap(purpose_, other.purpose_);
  other.Release();
  return *this;
}

void MemoryBudget::Charge::Add(Charge other) {
  if (other.bytes_ == 0) return;
  budget_ = other.budget_;
  purpose_ = other.purpose_;
  bytes_ += std::exchange(other.bytes_, 0);
}

void MemoryBudget::Charge::Release(size_t kept) {
  if (bytes_ <= kept) return;
  for (MemoryBudget* budget = budget_; budget != nullptr; budget = budget->whole_) {
    budget->Unreserve(bytes_ - kept, purpose_);
  }
  bytes_ = kept;
}

MemoryBudget& MemoryBudget::Unlimited() {
  static auto* const budget = new MemoryBudget(std::numeric_limits<size_t>::max());
  return *budget;
}

absl::StatusOr<MemoryBudget::Charge> MemoryBudget::Take(size_t bytes, Purpose purpose) {
  for (const MemoryBudget* budget = this; budget != nullptr; budget = budget->whole_) {
    if (!budget->evict_ || purpose == Purpose::kCorpus) continue;
    const size_t excess = budget->Excess(bytes, purpose);
    if (excess > budget->corpus_bytes()) break;
    if (excess > 0) budget->evict_(*budget, bytes, purpose);
  }
  return TakeIfFree(bytes, purpose);
}

absl::StatusOr<MemoryBudget::Charge> MemoryBudget::TakeIfFree(size_t bytes, Purpose purpose) {
  DRAFTD_RETURN_IF_ERROR(Reserve(bytes, purpose));
  absl::Status status = whole_ == nullptr ? absl::OkStatus() : whole_->Reserve(bytes, purpose);
  if (status.ok()) return Charge(this, bytes, purpose);
  Unreserve(bytes, purpose);
  return status;
}

size_t MemoryBudget::Excess(size_t bytes, Purpose purpose) const {
  const size_t wanted = used_bytes() + bytes;
  return wanted - std::min(wanted, LimitFor(purpose));
}

size_t MemoryBudget::Room(Purpose purpose) const {
  const size_t limit = LimitFor(purpose);
  const size_t room = limit - std::min(limit, used_bytes());
  return whole_ == nullptr ? room : std::min(room, whole_->Room(purpose));
}

size_t MemoryBudget::LimitFor(Purpose purpose) const {
  constexpr size_t kFreeEighths[] = {0, 1, 2};
  return limit_bytes_ - limit_bytes_ / 8 * kFreeEighths[static_cast<int>(purpose)];
}

absl::Status MemoryBudget::Reserve(size_t bytes, Purpose purpose) {
  const size_t limit = LimitFor(purpose);
  size_t used = used_bytes();
  do {
    if (bytes > limit || used > limit - bytes) return NoRoom(bytes, purpose);
  } while (!used_bytes_.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed));
  if (purpose == Purpose::kCorpus) corpus_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  return absl::OkStatus();
}

// It does not say how much is in use, since that is other tenants' business too.
absl::Status MemoryBudget::NoRoom(size_t bytes, Purpose purpose) const {
  constexpr const char* kNames[] = {"", " open to new requests", " open to corpora"};
  const bool whole = whole_ == nullptr;
  return absl::ResourceExhaustedError(absl::StrCat(
      whole ? "the" : "the tenant's", " memory budget has no room for ", bytes,
      " more bytes, of the ", LimitFor(purpose), kNames[static_cast<int>(purpose)], ": raise ",
      whole ? "--memory" : "--tenant-memory",
      corpus_bytes() > 0 ? ", or drop a corpus, since loaded text is never evicted" : ""));
}

void MemoryBudget::Unreserve(size_t bytes, Purpose purpose) {
  if (purpose == Purpose::kCorpus) corpus_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  used_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  released_bytes_.fetch_add(bytes, std::memory_order_relaxed);
}

}  // namespace draftd
