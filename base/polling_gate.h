// Decides whether a thread polls for a message, or sleeps at once.
#pragma once

#include <algorithm>
#include <chrono>

namespace draftd {

// A thread that polls yields its core to any other that wants it, and may not get it back for a
// whole time slice. One that sleeps gets a core as soon as it is woken. So polling is quicker only
// while there are cores to spare, and this stops it for a while when messages are often seen late.
class PollingGate {
 public:
  static constexpr std::chrono::milliseconds kLate{1};
  static constexpr int kClosedMessages = 4096;

  bool open() const { return closed_for_ == 0; }

  // How long a thread that wants to poll for `wanted` may do so.
  std::chrono::nanoseconds Allow(std::chrono::nanoseconds wanted) const {
    return open() ? wanted : std::chrono::nanoseconds(0);
  }

  // `delay` is how long a message lay unseen while the thread was waiting for it.
  void NoteMessage(std::chrono::nanoseconds delay) {
    if (!open()) {
      --closed_for_;
      return;
    }
    debt_ = delay >= kLate ? debt_ + kMessagesPerLateOne : std::max(0, debt_ - 1);
    if (debt_ <= 2 * kMessagesPerLateOne) return;
    debt_ = 0;
    closed_for_ = kClosedMessages;
  }

 private:
  // Late messages that are rarer than this never close it, and nor do two together.
  static constexpr int kMessagesPerLateOne = 128;

  int debt_ = 0;
  int closed_for_ = 0;
};

}  // namespace draftd
