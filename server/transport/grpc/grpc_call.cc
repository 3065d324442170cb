#include "server/transport/grpc/grpc_call.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "base/grpc_status.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "proto/parsing/part_limit.h"
#include "server/transport/polling.h"

namespace draftd::transport {
namespace {

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  grpc::ProtoBufferReader counted(&bytes);
  DRAFTD_RETURN_IF_ERROR(CheckParts(type, bytes.Length(), counted));
  grpc::ProtoBufferReader parsed(&bytes);
  if (message.ParseFromZeroCopyStream(&parsed)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the message is not a ", type.name()));
}

grpc::ByteBuffer Serialize(const google::protobuf::Message& message) {
  const grpc::Slice slice(message.ByteSizeLong());
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin()));
  return {&slice, 1};
}

}  // namespace

GrpcCall::~GrpcCall() {
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) {
  }
}

bool GrpcCall::Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals) {
  service.RequestCall(&context_, &stream_, &queue_, &arrivals, this);
  void* tag = nullptr;
  bool ok = false;
  return arrivals.Next(&tag, &ok) && ok;
}

service::Identity GrpcCall::identity() const {
  service::Identity identity;
  const auto& metadata = context_.client_metadata();
  if (const auto header = metadata.find("authorization"); header != metadata.end()) {
    identity.authorization.emplace(header->second.data(), header->second.size());
  }
  if (const auto peer = context_.auth_context(); peer && peer->IsPeerAuthenticated()) {
    for (const grpc::string_ref& name : peer->FindPropertyValues("x509_common_name")) {
      identity.common_names.emplace_back(name.data(), name.size());
    }
  }
  return identity;
}

void GrpcCall::Finish(const absl::Status& status) {
  Operation finish;
  stream_.Finish(ToGrpc(status), &finish);
  Await(finish);
  Await(ended_);
}

bool GrpcCall::Read(google::protobuf::Message& message) {
  if (!read_status_.ok()) return false;
  grpc::ByteBuffer bytes;
  Operation read;
  stream_.Read(&bytes, &read);
  if (const Slots::Hold place = polling_ == nullptr ? Slots::Hold() : polling_->Take(1)) {
    for (const Stopwatch watch;
         !TakeEvents(read, /*block=*/false) && watch.elapsed() < kPollingTime;) {
      std::this_thread::yield();
    }
  }
  if (!Await(read)) return false;
  read_status_ = Parse(bytes, message);
  return read_status_.ok();
}

bool GrpcCall::Write(const google::protobuf::Message& message) {
  Operation write;
  stream_.Write(Serialize(message), &write);
  return Await(write);
}

// Only the caller can end a call before Finish.
bool GrpcCall::Cancelled() { return TakeEvents(ended_, /*block=*/false); }

bool GrpcCall::Await(const Operation& operation) {
  return TakeEvents(operation, /*block=*/true) && operation.ok;
}

bool GrpcCall::TakeEvents(const Operation& operation, bool block) {
  const gpr_timespec deadline = (block ? gpr_inf_future : gpr_inf_past)(GPR_CLOCK_MONOTONIC);
  std::unique_lock lock(mutex_);
  while (!operation.done) {
    if (taking_) {
      if (!block) return false;
      event_taken_.wait(lock);
      continue;
    }
    taking_ = true;
    lock.unlock();
    void* tag = nullptr;
    bool ok = false;
    const bool got = queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT;
    lock.lock();
    taking_ = false;
    event_taken_.notify_all();
    if (!got) return false;
    *static_cast<Operation*>(tag) = {.done = true, .ok = ok};
  }
  return true;
}

}  // namespace draftd::transport
