#include "server/transport/grpc/acceptor.h"

#include <system_error>
#include <utility>

namespace draftd::transport {

Acceptor::Acceptor(grpc::ServerBuilder& builder, Handler handler)
    : arrivals_(builder.AddCompletionQueue()), handler_(std::move(handler)) {
  builder.RegisterAsyncGenericService(&service_);
}

void Acceptor::Start() {
  accepting_ = std::thread([this] { AcceptAll(); });
}

void Acceptor::Join() {
  accepting_.join();
  arrivals_->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; arrivals_->Next(&tag, &ok);) {
  }
  const MutexLock lock(mutex_);
  while (threads_ > 0) all_ended_.Wait(mutex_);
}

void Acceptor::AcceptAll() {
  while (true) {
    auto call = std::make_unique<GrpcCall>();
    if (!call->Accept(service_, *arrivals_)) return;
    Serve(std::move(call));
  }
}

void Acceptor::Serve(std::unique_ptr<GrpcCall> call) {
  CountThreads(+1);
  try {
    std::thread([this, handed = call.get()] {
      // The call must go before the count does: the server's shutdown waits for it.
      std::unique_ptr<GrpcCall>(handed)->Finish(handler_(*handed));
      CountThreads(-1);
    }).detach();
    static_cast<void>(call.release());  // The thread has it now.
  } catch (const std::system_error&) {
    call->Finish(absl::ResourceExhaustedError("the daemon cannot start another thread"));
    CountThreads(-1);
  }
}

void Acceptor::CountThreads(int change) {
  const MutexLock lock(mutex_);
  threads_ += change;
  if (threads_ == 0) all_ended_.NotifyAll();
}

}  // namespace draftd::transport
