// A count of something in use, with a limit that turns callers away and never makes them wait.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace draftd {

// Thread-safe. Must outlive its holds.
class Slots {
  struct GiveBack {
    void operator()(Slots* slots) const { slots->used_.fetch_sub(count); }
    int64_t count;
  };

 public:
  // Keeps its slots until it is destroyed.
  using Hold = std::unique_ptr<Slots, GiveBack>;

  explicit Slots(int64_t limit) : limit_(limit) {}

  // Null if they do not fit. Unless the limit is zero, a caller that is alone gets any number, or
  // it never would.
  Hold Take(int64_t count) {
    int64_t used = used_.load();
    do {
      if (count > 0 && used + count > limit_ && (used > 0 || limit_ == 0)) return {nullptr, {0}};
    } while (!used_.compare_exchange_weak(used, used + count));
    return {this, {count}};
  }

  int64_t used() const { return used_.load(); }
  int64_t limit() const { return limit_; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace draftd
