// Threads that have nothing else to do take over parts of each other's short loops.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

namespace draftd {

// For loops of a few microseconds, in which nobody can afford to sleep. A *leader* owns a loop, and
// any number of threads help. A leader waits only for turns that a helper has begun.
class Crew {
 public:
  using Body = absl::FunctionRef<void(int)>;

  // One for each leader.
  class alignas(64) Loop {
   public:
    // Calls body(i) for each i below `count`, and returns when all those calls have ended. They
    // begin in order, and the first is the leader's own.
    void Run(int count, Body body);

   private:
    friend class Crew;

    // Returns whether there was a turn to take.
    bool TakeTurn();

    std::atomic<int> unclaimed_ = 0;
    int count_ = 0;  // Handed over by unclaimed_, as is the body.
    const Body* body_ = nullptr;
    alignas(64) std::atomic<int> unfinished_ = 0;
  };

  explicit Crew(int leaders) : loops_(leaders) {}

  Loop& loop(int leader) { return loops_[leader]; }

  // Helps the first `leaders` until `done`, beginning with the one of that number.
  void Help(int leaders, int first, absl::FunctionRef<bool()> done);

 private:
  std::vector<Loop> loops_;
};

}  // namespace draftd
