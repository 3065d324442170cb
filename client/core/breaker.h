// Decides whether the daemon is worth waiting for.
#pragma once

namespace draftd::client::core {

// Trips after `limit` late steps in a row, and resets after as many on time.
class Breaker {
 public:
  explicit Breaker(int limit) : limit_(limit) {}

  void Note(bool on_time) {
    contrary_ = on_time == tripped_ ? contrary_ + 1 : 0;
    if (contrary_ < limit_) return;
    tripped_ = !tripped_;
    contrary_ = 0;
  }

  bool tripped() const { return tripped_; }

 private:
  int limit_;
  int contrary_ = 0;
  bool tripped_ = false;
};

}  // namespace draftd::client::core
