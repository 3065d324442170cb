// A client's side of a lane with none of the rules, for tests of what the daemon does about that.
#pragma once

#include <fcntl.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>
#include <functional>
#include <memory>
#include <string>

#include "base/poll.h"
#include "base/unix_socket.h"
#include "draftd/connection.h"
#include "draftd/v1/draftd.grpc.pb.h"
#include "proto/lane/lane.h"

namespace draftd::test {

class RawLane {
 public:
  explicit RawLane(const client::Connection& connection)
      : stream_(v1::Drafter::Stub(connection.Prepare(context_)).StepStream(&context_)) {}
  RawLane(const RawLane&) = delete;
  RawLane& operator=(const RawLane&) = delete;
  ~RawLane() {
    context_.TryCancel();
    if (memory != nullptr) munmap(memory, sizeof(*memory));
  }

  // An empty step over gRPC.
  v1::LaneReply Ask(v1::LaneRequest what) {
    v1::StepRequest step;
    step.set_client_id("raw");
    step.set_lane(what);
    v1::StepReply reply;
    if (!stream_->Write(step) || !stream_->Read(&reply)) return {};
    return reply.lane();
  }

  void Present(const std::string& address, const std::string& ticket) {
    socket = ConnectUnix(address);
    send(socket.get(), ticket.data(), ticket.size(), MSG_NOSIGNAL);
  }

  // All the steps of getting a lane. False if one fails.
  bool Open() {
    const v1::LaneReply offer = Ask(v1::LANE_REQUEST_OFFER);
    Present(lane::AbstractAddress(offer.name()), offer.ticket());
    if (!Ask(v1::LANE_REQUEST_TAKE).granted()) return false;
    char byte = 0;
    iovec data = {&byte, 1};
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr header = {nullptr, 0, &data, 1, control, sizeof(control)};
    if (recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC) != 1) return false;
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof(descriptor));
    file = FileDescriptor(descriptor);
    memory = static_cast<lane::Memory*>(
        mmap(nullptr, sizeof(*memory), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
    return true;
  }

  void Post(const std::string& bytes, uint32_t size) const {
    std::memcpy(memory->requests.bytes, bytes.data(), bytes.size());
    memory->requests.size = size;
    ++memory->requests.messages;
    Ring();
  }
  void Ring() const { send(socket.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL); }

  bool closed() const {
    char byte = 0;
    ssize_t count = 1;
    while (count > 0) count = recv(socket.get(), &byte, 1, MSG_DONTWAIT);
    return count == 0 || errno != EAGAIN;
  }

  // Does one thing that a client should not, or should. `choose(n)` gives a number below n, which
  // is at most 256.
  void Misbehave(const std::function<int(int)>& choose) const {
    lane::Channel& channel = choose(4) == 0 ? memory->replies : memory->requests;
    constexpr uint32_t kEdges[] = {0,        1,         lane::kCapacity, lane::kCapacity + 1,
                                   1U << 31, UINT32_MAX};
    const uint32_t number = choose(2) == 0 ? kEdges[choose(6)] : choose(256);
    const int kind = choose(16);
    if (kind == 0) channel.messages = number;
    if (kind == 1) channel.size = number;
    if (kind == 2) channel.notices = number;
    if (kind == 3) channel.reader_asleep = number;
    if (kind == 4) Post("", number);
    if (kind == 5) fallocate(file.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1 << 20);
    if (kind == 6) (void)!ftruncate(file.get(), number);
    for (int i = 0; kind == 7 && i < 300; ++i) Ring();
    if (kind > 7) PostChangingStep(choose, /*changes=*/kind - 8);
  }

  FileDescriptor socket;
  FileDescriptor file;
  lane::Memory* memory = nullptr;

 private:
  // A real step, some of whose bytes change while the daemon may be reading them.
  void PostChangingStep(const std::function<int(int)>& choose, int changes) const {
    v1::StepRequest step;
    step.set_client_id("raw");
    step.set_lane(static_cast<v1::LaneRequest>(choose(4)));
    v1::Open& open = *step.add_opens();
    open.set_id(choose(4));
    open.set_replace(true);
    for (int i = choose(40); i > 0; --i) open.add_tokens(i % 5);
    step.mutable_drafts()->add_ids(choose(4));
    const std::string bytes = step.SerializeAsString();
    const uint32_t answered = memory->replies.messages;
    Post(bytes, bytes.size());
    for (int i = 0; i < changes / 2; ++i) {
      memory->requests.bytes[choose(256) % bytes.size()] = static_cast<char>(choose(256));
    }
    PollUntil(lane::Clock::now() + std::chrono::microseconds(500),
              [&] { return memory->replies.messages != answered; });
  }

  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::StepRequest, v1::StepReply>> stream_;
};

}  // namespace draftd::test
