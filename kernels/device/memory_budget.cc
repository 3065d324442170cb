#include "kernels/device/memory_budget.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {

MemoryBudget::Charge& MemoryBudget::Charge::operator=(Charge&& other) noexcept {
  std::swap(budget_, other.budget_);
  std::swap(bytes_, other.bytes_);
  other.Release();
  return *this;
}

void MemoryBudget::Charge::Add(Charge other) {
  if (other.bytes_ == 0) return;
  budget_ = other.budget_;
  bytes_ += std::exchange(other.bytes_, 0);
}

void MemoryBudget::Charge::Release() {
  for (MemoryBudget* budget = budget_; bytes_ > 0 && budget != nullptr; budget = budget->whole_) {
    budget->used_bytes_.fetch_sub(bytes_, std::memory_order_relaxed);
  }
  bytes_ = 0;
}

absl::StatusOr<MemoryBudget::Charge> MemoryBudget::Take(size_t bytes, Purpose purpose) {
  DRAFTD_RETURN_IF_ERROR(Reserve(bytes, purpose));
  absl::Status status = whole_ == nullptr ? absl::OkStatus() : whole_->Reserve(bytes, purpose);
  if (status.ok()) return Charge(this, bytes);
  used_bytes_.fetch_sub(bytes, std::memory_order_relaxed);
  return status;
}

absl::Status MemoryBudget::Reserve(size_t bytes, Purpose purpose) {
  // By purpose: the eighths of the budget that it must leave free, and its name.
  constexpr std::pair<size_t, const char*> kPurposes[] = {
      {0, ""}, {1, " open to new requests"}, {2, " open to corpora"}};
  const auto [eighths, name] = kPurposes[static_cast<int>(purpose)];
  const size_t limit = limit_bytes_ - limit_bytes_ / 8 * eighths;
  size_t used = used_bytes();
  do {
    if (bytes > limit || used > limit - bytes) {
      return absl::ResourceExhaustedError(absl::StrCat(
          whole_ == nullptr ? "the" : "the tenant's", " memory budget has no room for ", bytes,
          " more bytes: ", used, " are in use, of ", limit, name));
    }
  } while (!used_bytes_.compare_exchange_weak(used, used + bytes, std::memory_order_relaxed));
  return absl::OkStatus();
}

}  // namespace draftd
