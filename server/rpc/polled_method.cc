#include "server/rpc/polled_method.h"

#include <chrono>
#include <future>
#include <list>
#include <system_error>

#include "base/stopwatch.h"

namespace draftd::rpc {
namespace {

// Longer than a decode step.
constexpr std::chrono::milliseconds kPollingTime(100);

void Close(grpc::CompletionQueue& queue) {
  queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue.Next(&tag, &ok);) {
  }
}

// Whether the queue's one pending operation succeeded.
bool Await(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  return queue.Next(&tag, &ok) && ok;
}

}  // namespace

class PolledMethod::OneCall final : public Call::Stream {
 public:
  explicit OneCall(PolledMethod& method) : method_(method) {}
  ~OneCall() override { Close(queue_); }

  // False once the server is shutting down.
  bool Accept() {
    method_.request_(&context_, &stream_, &queue_, method_.queue_.get());
    return Await(*method_.queue_);
  }

  void Run() { Finish(method_.handler_(context_, *this)); }

  void Finish(const grpc::Status& status) {
    stream_.Finish(status, this);
    Await(queue_);
  }

  bool Read(grpc::ByteBuffer& bytes) override {
    stream_.Read(&bytes, this);
    if (const Slots::Hold place = method_.polling_.Take(1)) {
      void* tag = nullptr;
      bool ok = false;
      for (const Stopwatch watch; watch.elapsed() < kPollingTime; std::this_thread::yield()) {
        const auto next = queue_.AsyncNext(&tag, &ok, gpr_inf_past(GPR_CLOCK_MONOTONIC));
        if (next == grpc::CompletionQueue::GOT_EVENT) return ok;
      }
    }
    return Await(queue_);
  }

  bool Write(const google::protobuf::Message& message) override {
    stream_.Write(message, this);
    return Await(queue_);
  }

 private:
  PolledMethod& method_;
  grpc::CompletionQueue queue_;
  grpc::ServerContext context_;
  AsyncStream stream_{&context_};
};

void PolledMethod::Accept() {
  std::list<std::future<void>> calls;
  for (std::shared_ptr<OneCall> call; (call = std::make_shared<OneCall>(*this))->Accept();) {
    std::erase_if(calls, [](const std::future<void>& running) {
      return running.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    try {
      // The call must go when it ends, and not with its future: the server's shutdown waits for it.
      calls.push_back(std::async(std::launch::async,
                                 [own = call]() mutable { std::exchange(own, nullptr)->Run(); }));
    } catch (const std::system_error&) {
      call->Finish({grpc::RESOURCE_EXHAUSTED, "the daemon cannot start another thread"});
    }
  }
}

void PolledMethod::Join() {
  acceptor_.join();
  Close(*queue_);
}

}  // namespace draftd::rpc
