// Runs code that is written for a block of GPU threads on one core, to show missing barriers.
//
// Each thread is a coroutine that runs until its next barrier. Which runs next is random, so a
// result that depends on the threads' order differs from that of one thread.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/runtime/lanes.h"

namespace draftd::test {

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool kCanSimulateBlocks = false;  // These cannot follow a change of stack.
#else
inline constexpr bool kCanSimulateBlocks = true;
#endif

// A Team, as in lanes.h.
template <int kWarps>
class SimulatedBlock {
 public:
  static constexpr int kGroups = kWarps;
  static constexpr int kCount = kWarps * kWarpSize;

  // Returns whether all the threads ended, and none was left waiting at a barrier.
  static bool Run(std::mt19937& random, const std::function<void()>& body) {
    constexpr size_t kStackBytes = 64 << 10;
    static std::vector<char> stacks(kCount * kStackBytes);
    Block block = {.body = body};
    running = &block;
    for (int i = 0; i < kCount; ++i) {
      ucontext_t& thread = block.threads[i];
      getcontext(&thread);
      thread.uc_stack = {.ss_sp = stacks.data() + i * kStackBytes, .ss_size = kStackBytes};
      thread.uc_link = &block.scheduler;
      makecontext(&thread, RunThread, 0);
      block.ready.push_back(i);
    }
    while (!block.ready.empty()) {
      std::swap(block.ready[random() % block.ready.size()], block.ready.back());
      block.current = block.ready.back();
      block.ready.pop_back();
      swapcontext(&block.scheduler, &block.threads[block.current]);
    }
    running = nullptr;
    return block.ended == kCount;
  }

  static int index() { return running->current; }
  static int group() { return index() / kWarpSize; }
  static bool Takes(int task) { return group() == task; }
  static void Sync() { Await(running->at_block_barrier, kCount); }

  struct Lanes {
    static constexpr int kCount = kWarpSize;
    static int index() { return running->current % kWarpSize; }
    static void Sync() { Await(running->at_warp_barrier[group()], kWarpSize); }
    static uint32_t Least(uint32_t value) { return std::ranges::min(Gather(value)); }
    static uint32_t Greatest(uint32_t value) { return std::ranges::max(Gather(value)); }
    static uint32_t Sum(uint32_t value) { return Fold(value, std::plus()); }
    static uint32_t Union(uint32_t value) { return Fold(value, std::bit_or()); }
    template <int kItems, typename Predicate>
    static uint32_t Mask(Predicate holds) {
      return Vote(index() < kItems && holds(index()));
    }
    template <typename Value>
    static bool RepeatsEarlier(int item, Value value) {
      return (Alike(value(item)) & EarlierLanes<Lanes>()) != 0;
    }
    static uint32_t Vote(bool yes) { return Union(yes ? 1U << index() : 0); }
    static uint32_t Alike(uint32_t value) {
      const Values all = Gather(value);
      return SingleLane::Mask<kWarpSize>([&](int lane) { return all[lane] == value; });
    }
    static uint32_t Swap(uint32_t value, int bits) { return Gather(value)[index() ^ bits]; }
  };

 private:
  using Values = std::array<uint32_t, kWarpSize>;

  struct Block {
    const std::function<void()>& body;
    std::vector<ucontext_t> threads = std::vector<ucontext_t>(kCount);
    ucontext_t scheduler;
    int current;
    int ended = 0;
    std::vector<int> ready;
    std::vector<int> at_block_barrier;
    std::array<std::vector<int>, kWarps> at_warp_barrier;
    std::array<Values, kWarps> offered;
    std::array<Values, kWarps> gathered;
  };

  static void RunThread() {
    running->body();
    ++running->ended;
  }

  static void Await(std::vector<int>& waiting, size_t count) {
    waiting.push_back(index());
    if (waiting.size() == count) {
      running->ready.insert(running->ready.end(), waiting.begin(), waiting.end());
      waiting.clear();
    }
    swapcontext(&running->threads[index()], &running->scheduler);
  }

  // The last lane to come makes the copy, which lasts until all have come again.
  static Values Gather(uint32_t value) {
    running->offered[group()][Lanes::index()] = value;
    if (running->at_warp_barrier[group()].size() == kWarpSize - 1) {
      running->gathered[group()] = running->offered[group()];
    }
    Lanes::Sync();
    return running->gathered[group()];
  }

  template <typename Operation>
  static uint32_t Fold(uint32_t value, Operation operation) {
    const Values all = Gather(value);
    return std::accumulate(all.begin(), all.end(), 0U, operation);
  }

  static inline Block* running = nullptr;
};

}  // namespace draftd::test
