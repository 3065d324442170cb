// The one count of bytes that all resident data is charged to.
#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

#include "absl/status/statusor.h"

namespace draftd {

// Thread-safe. Must outlive its charges.
class MemoryBudget {
 public:
  // Bytes counted against the budget until this is destroyed.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept;
    ~Charge() { Release(); }

    // Takes over another charge on the same budget.
    void Add(Charge other);
    void Release();
    size_t bytes() const { return bytes_; }

   private:
    friend class MemoryBudget;
    Charge(MemoryBudget* budget, size_t bytes) : budget_(budget), bytes_(bytes) {}

    MemoryBudget* budget_ = nullptr;
    size_t bytes_ = 0;
  };

  // New work is refused while an eighth of the budget is still free, so that live requests can
  // grow.
  // Corpora stop growing while a quarter is free, so that they never shut requests out.
  enum class Purpose { kLiveWork, kNewWork, kCorpus };

  // What is taken from a tenant's budget is taken from `whole` too, which must outlive it.
  explicit MemoryBudget(size_t limit_bytes, MemoryBudget* whole = nullptr)
      : limit_bytes_(limit_bytes), whole_(whole) {}

  // RESOURCE_EXHAUSTED if the bytes do not fit.
  absl::StatusOr<Charge> Take(size_t bytes, Purpose purpose = Purpose::kLiveWork);

  size_t used_bytes() const { return used_bytes_.load(std::memory_order_relaxed); }
  size_t limit_bytes() const { return limit_bytes_; }

 private:
  absl::Status Reserve(size_t bytes, Purpose purpose);

  const size_t limit_bytes_;
  MemoryBudget* const whole_;
  std::atomic<size_t> used_bytes_ = 0;
};

}  // namespace draftd
