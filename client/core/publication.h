// How much of a request's output the daemon has published, by the client's own reckoning. With it,
// a request that is opened again publishes all the rest, and nothing twice.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {

// It follows the rules of Publish in draftd.proto. Lengths are those of the request's history.
class Publication {
 public:
  // `settings` is a serialised Open. The first `length` tokens are never to be published.
  Publication(std::string_view settings, int32_t length)
      : mode_(FieldIn(settings, field::Open::kPublish).number()), done_(length), hoped_(length) {}

  bool wanted() const { return mode_ != kNever; }
  // The length of the part that is known to need no more publishing.
  int32_t done() const { return done_; }

  // For a step that brings the daemon's history to `length`. Returns whether Settle must follow.
  bool NoteSent(int32_t length, bool closing) {
    if (closing) {
      hoped_ = length;
    } else if (mode_ == kRunning) {
      hoped_ += (length - hoped_) / kRunningTokens * kRunningTokens;
    }
    return closing || hoped_ != done_;
  }
  // Takes in whether that step was applied.
  void Settle(bool applied) { hoped_ = done_ = applied ? hoped_ : done_; }

  void Truncate(int32_t length) {
    done_ = std::min(done_, length);
    hoped_ = std::min(hoped_, length);
  }
  // For when the history's first `count` tokens are taken off.
  void Shift(int32_t count) {
    done_ -= count;
    hoped_ -= count;
  }
  void GiveUp(int32_t length) { hoped_ = done_ = length; }

 private:
  static constexpr uint64_t kNever = 0;
  static constexpr uint64_t kRunning = 1;
  static constexpr int32_t kRunningTokens = 64;

  uint64_t mode_;
  int32_t done_;
  int32_t hoped_;  // What `done_` will be if the unanswered step is applied.
};

}  // namespace draftd::client::core
