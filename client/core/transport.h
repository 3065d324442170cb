// How the client core reaches a daemon. client/transport has the implementations.
#pragma once

#include <string>
#include <string_view>

#include "client/core/error.h"
#include "client/core/timer.h"

namespace draftd::client::core {

// What a wait for a reply ended in.
struct Arrival {
  static Arrival Reply(Clock::time_point time) { return {.replied = true, .time = time}; }
  static Arrival Broken(Error cause) { return {.error = std::move(cause)}; }
  bool timed_out() const { return !replied && error.ok(); }

  bool replied = false;
  Clock::time_point time;  // When the reply came, which may be before it was asked for.
  Error error;
};

// A stream of serialised steps and their replies, with at most one step unanswered. Only Receive
// ever waits. Not thread-safe.
class Transport {
 public:
  virtual ~Transport() = default;

  // Opens a stream if there is none.
  virtual void Send(std::string_view step) = 0;
  // After a timeout it can be called again. After an error, Close must come next.
  virtual Arrival Receive(std::string& reply, Deadline deadline) = 0;
  // Gives up the stream, and any reply that it owes.
  virtual void Close() = 0;

  // Tells the daemon that a step is coming, if this transport can.
  virtual void ExpectStep() {}
  // Whether it needs another step, of any kind, to finish choosing its route.
  virtual bool negotiating() const { return false; }
  virtual bool on_lane() const { return false; }
  // For the log: what steps travel over, and why.
  virtual std::string route() const { return "over gRPC"; }
};

}  // namespace draftd::client::core
