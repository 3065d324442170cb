#include "base/thread_pool.h"

namespace draftd {

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) helpers_.emplace_back([this] { Help(); });
}

ThreadPool::~ThreadPool() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

void ThreadPool::Loop::Work() {
  for (size_t i = next++; i < count; i = next++) body(i);
}

void ThreadPool::ForEach(size_t count, absl::FunctionRef<void(size_t)> body) {
  Loop loop = {count, body};
  if (count < 2 || helpers_.empty()) return loop.Work();
  const auto offer = [this](Loop* offered) {
    const MutexLock lock(mutex_);
    loop_ = offered;
  };
  offer(&loop);
  changed_.NotifyAll();
  loop.Work();
  offer(nullptr);
  // Each is within one item of its end, which is sooner than a sleeping thread would wake.
  while (loop.helpers > 0) std::this_thread::yield();
}

void ThreadPool::Help() {
  while (true) {
    Loop* loop = nullptr;
    {
      const MutexLock lock(mutex_);
      while (!stopping_ && (loop_ == nullptr || loop_->next >= loop_->count)) changed_.Wait(mutex_);
      if (stopping_) return;
      loop = loop_;
      ++loop->helpers;
    }
    loop->Work();
    --loop->helpers;
  }
}

}  // namespace draftd
