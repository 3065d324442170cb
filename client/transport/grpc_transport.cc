#include "client/transport/grpc_transport.h"

#include <grpcpp/generic/generic_stub.h>

#include <atomic>
#include <future>
#include <utility>

#include "client/transport/async_stream.h"
#include "client/transport/lane_transport.h"

namespace draftd::client {
namespace {

using core::Arrival;
using ByteStream = AsyncStream<grpc::ByteBuffer, grpc::ByteBuffer>;

// In the shape of a generated stub, but with messages that are serialised already.
struct ByteStub {
  explicit ByteStub(std::shared_ptr<grpc::Channel> channel) : generic(std::move(channel)) {}
  std::unique_ptr<ByteStream::Call> PrepareStepStream(grpc::ClientContext* context,
                                                      grpc::CompletionQueue* queue) {
    return generic.PrepareCall(context, "/draftd.v1.Drafter/StepStream", queue);
  }

  grpc::GenericStub generic;
};

// The caller's own thread waits for a reply, with no hand-off. While there is a watcher, it has the
// stream and the reply to itself.
class GrpcTransport final : public core::Transport {
 public:
  GrpcTransport(Connection connection, LateReplies late)
      : connection_(std::move(connection)), late_(late) {}
  ~GrpcTransport() override { Close(); }

  void Send(std::string_view step) override {
    if (!call_) call_ = std::make_shared<SharedCall>(connection_);
    const grpc::Slice slice(step.data(), step.size());
    call_->stream.Write(grpc::ByteBuffer(&slice, 1));
  }

  Arrival Receive(std::string& reply, Deadline deadline) override {
    Arrival arrival;
    if (!watched_.valid()) {
      arrival = call_->Await(deadline);
      if (arrival.timed_out() && late_ == LateReplies::kWatched) Watch();
    } else if (watched_.wait_until(deadline) == std::future_status::ready) {
      arrival = watched_.get();
    }
    if (!arrival.replied) return arrival;
    reply.clear();
    std::vector<grpc::Slice> slices;
    if (!call_->reply.Dump(&slices).ok()) return arrival;
    for (const grpc::Slice& slice : slices) reply.append(slice.begin(), slice.end());
    return arrival;
  }

  // It does not wait for the watcher, which lets go of the call when it next looks up.
  void Close() override {
    if (call_) call_->abandoned = true;
    call_ = nullptr;
    watched_ = {};
  }

 private:
  struct SharedCall {
    explicit SharedCall(const Connection& connection)
        : stream(connection, &ByteStub::PrepareStepStream) {}

    Arrival Await(Deadline deadline) {
      const absl::Status status = stream.Await(reply, deadline);
      // Past the deadline, it can only have found a reply that was waiting already.
      if (status.ok()) return Arrival::Reply(std::min(Clock::now(), deadline));
      if (absl::IsDeadlineExceeded(status)) return {};
      return Arrival::Broken(
          {static_cast<core::Code>(status.code()), std::string(status.message())});
    }

    ByteStream stream;
    grpc::ByteBuffer reply;
    std::atomic<bool> abandoned = false;
  };

  void Watch() {
    std::promise<Arrival> promise;
    watched_ = promise.get_future();
    std::thread([call = call_, promise = std::move(promise)]() mutable {
      constexpr std::chrono::milliseconds kUntilLookingUp(20);
      Arrival arrival;
      while (arrival.timed_out() && !call->abandoned) {
        arrival = call->Await(Clock::now() + kUntilLookingUp);
      }
      call = nullptr;
      promise.set_value(std::move(arrival));
    }).detach();
  }

  const Connection connection_;
  const LateReplies late_;
  std::shared_ptr<SharedCall> call_;  // Null before the first step and after Close.
  std::future<Arrival> watched_;
};

}  // namespace

std::unique_ptr<core::Transport> MakeTransport(Connection connection, LateReplies late) {
  const std::string choice = connection.transport();
  const std::string address = connection.address();
  return ChooseTransport(choice, address,
                         std::make_unique<GrpcTransport>(std::move(connection), late));
}

}  // namespace draftd::client
