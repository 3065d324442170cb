// The memory budget: the one count of bytes that requests, corpora and lanes are charged to.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>

#include "absl/status/statusor.h"

namespace draftd {

// Thread-safe. Must outlive its charges.
class MemoryBudget {
 public:
  // New work is refused while an eighth of the budget is still free, so that live requests can
  // grow. Corpora stop growing while a quarter is free, and their published text gives way to both.
  enum class Purpose : uint8_t { kLiveWork, kNewWork, kCorpus };

  // Bytes counted against the budget until this is destroyed.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept;
    ~Charge() { Release(); }

    // Takes over another charge on the same budget, for the same purpose.
    void Add(Charge other);
    // Moves some of its bytes to a new charge.
    Charge Split(size_t bytes) {
      bytes_ -= bytes;
      return {budget_, bytes, purpose_};
    }
    // Gives back all but `kept` bytes.
    void Release(size_t kept = 0);
    size_t bytes() const { return bytes_; }

   private:
    friend class MemoryBudget;
    Charge(MemoryBudget* budget, size_t bytes, Purpose purpose)
        : budget_(budget), bytes_(bytes), purpose_(purpose) {}

    MemoryBudget* budget_ = nullptr;
    size_t bytes_ = 0;
    Purpose purpose_ = Purpose::kLiveWork;
  };

  // Makes the corpora of a budget give up text, because it has no room for `bytes`.
  using Evict = std::function<void(const MemoryBudget& full, size_t bytes, Purpose purpose)>;

  // What is taken from a tenant's budget is taken from `whole` too, which must outlive it.
  explicit MemoryBudget(size_t limit_bytes, MemoryBudget* whole = nullptr, Evict evict = {})
      : limit_bytes_(limit_bytes), whole_(whole), evict_(std::move(evict)) {}

  // For memory that is short-lived, or has been paid for in another way. It never runs out.
  static MemoryBudget& Unlimited();

  // RESOURCE_EXHAUSTED if the bytes do not fit. Corpus text is evicted for them only if that can
  // make them fit.
  absl::StatusOr<Charge> Take(size_t bytes, Purpose purpose = Purpose::kLiveWork);
  // The same, but it evicts nothing.
  absl::StatusOr<Charge> TakeIfFree(size_t bytes, Purpose purpose);

  // How far `bytes` more would go past what the purpose may use.
  size_t Excess(size_t bytes, Purpose purpose) const;
  // The most that TakeIfFree would give now.
  size_t Room(Purpose purpose) const;
  // Whether what is taken from `other` is taken from this.
  bool Includes(const MemoryBudget& other) const { return this == &other || this == other.whole_; }

  // Null unless this is a tenant's budget.
  const MemoryBudget* whole() const { return whole_; }
  size_t used_bytes() const { return used_bytes_.load(std::memory_order_relaxed); }
  size_t corpus_bytes() const { return corpus_bytes_.load(std::memory_order_relaxed); }
  // All that has ever been given back.
  size_t released_bytes() const { return released_bytes_.load(std::memory_order_relaxed); }
  size_t limit_bytes() const { return limit_bytes_; }

 private:
  size_t LimitFor(Purpose purpose) const;
  absl::Status Reserve(size_t bytes, Purpose purpose);
  absl::Status NoRoom(size_t bytes, Purpose purpose) const;
  void Unreserve(size_t bytes, Purpose purpose);

  const size_t limit_bytes_;
  MemoryBudget* const whole_;
  const Evict evict_;
  std::atomic<size_t> used_bytes_ = 0;
  std::atomic<size_t> corpus_bytes_ = 0;  // Of those.
  std::atomic<size_t> released_bytes_ = 0;
};

}  // namespace draftd
