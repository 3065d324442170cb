#include "base/thread_pool.h"

#include <algorithm>

#include "base/poll.h"

namespace draftd {
namespace {

// After some work, for a caller whose next comes at once.
constexpr std::chrono::microseconds kBriefPoll(200);

}  // namespace

ThreadPool::ThreadPool(int threads) {
  for (int number = 1; number < threads; ++number) helpers_.emplace_back(number);
}

void ThreadPool::Run(int threads, Body body) {
  const int helpers = std::min(threads, size()) - 1;
  for (int i = 0; i < helpers; ++i) helpers_[i].Offer(body);
  body(0);
  for (int i = 0; i < helpers; ++i) helpers_[i].Withdraw();
}

void ThreadPool::StayAwake(int threads, std::chrono::nanoseconds time) {
  const Clock::time_point until = Clock::now() + time;
  for (int i = 0; i < std::min(threads, size()) - 1; ++i) helpers_[i].StayAwake(until);
}

ThreadPool::Helper::~Helper() {
  state_ = State::kStopping;
  Wake();
}

void ThreadPool::Helper::Offer(const Body& body) {
  body_ = &body;
  state_ = State::kOffered;
  Wake();
}

void ThreadPool::Helper::Withdraw() {
  State offered = State::kOffered;
  if (state_.compare_exchange_strong(offered, State::kIdle)) return;
  // It is near its end, which comes sooner than a sleeping caller would wake.
  PollUntil(Clock::time_point::max(), [this] { return state_ == State::kIdle; });
}

void ThreadPool::Helper::StayAwake(Clock::time_point until) {
  awake_until_ = until;
  if (Clock::now() < until) Wake();
}

void ThreadPool::Helper::Serve(int number) {
  for (Clock::time_point poll_until;;) {
    AwaitOffer(poll_until);
    State state = State::kOffered;
    if (state_.compare_exchange_strong(state, State::kWorking)) {
      (*body_)(number);
      state_ = State::kIdle;
    }
    if (state == State::kStopping) return;
    poll_until = Clock::now() + kBriefPoll;
  }
}

// May return with no offer.
void ThreadPool::Helper::AwaitOffer(Clock::time_point poll_until) {
  const auto called = [this] { return state_ != State::kIdle; };
  const Clock::time_point awake_until = awake_until_;
  const auto changed = [&] { return called() || awake_until_.load() != awake_until; };
  if (PollUntil(std::max(poll_until, awake_until), changed)) return;
  const MutexLock lock(mutex_);
  asleep_ = true;
  if (!called() && Clock::now() >= awake_until_.load()) wake_.Wait(mutex_);
  asleep_ = false;
}

void ThreadPool::Helper::Wake() {
  if (!asleep_) return;
  { const MutexLock until_it_waits(mutex_); }
  wake_.NotifyOne();
}

}  // namespace draftd
