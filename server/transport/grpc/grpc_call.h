// One gRPC call, of any method, behind the blocking interface that the services use.
//
// It is built on gRPC's generic service. The generated services would parse a message before
// anything could check it or its sender, and their streams can wait only by sleeping.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <condition_variable>
#include <mutex>
#include <string>

#include "base/slots.h"
#include "server/service/call.h"
#include "server/service/credentials.h"

namespace draftd::transport {

// Each has a completion queue of its own, so a step is read, run and answered on one thread.
class GrpcCall final : public service::Call {
 public:
  GrpcCall() { context_.AsyncNotifyWhenDone(&ended_); }
  ~GrpcCall() override;

  // Waits for a new call to the service. False once the server is shutting down.
  bool Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& arrivals);
  // Such as "/draftd.v1.Drafter/Step".
  const std::string& method() const { return context_.method(); }
  service::Identity identity() const;

  // Call it before the handler. Read polls while it can have one of `polling`, unless that is null.
  // Both must outlive this.
  void Admit(const Caller& caller, Slots* polling) {
    caller_ = &caller;
    polling_ = polling;
  }
  // Why a message was refused, if one was.
  const absl::Status& read_status() const { return read_status_; }
  // Must end every call that has been accepted.
  void Finish(const absl::Status& status);

  bool Read(google::protobuf::Message& message) override;
  bool Write(const google::protobuf::Message& message) override;
  const Caller& caller() const override { return *caller_; }
  bool Cancelled() override;
  bool on_unix_socket() const override { return context_.peer().starts_with("unix:"); }

 private:
  // Its address is the tag of a read, a write or the like.
  struct Operation {
    bool done = false;
    bool ok = false;
  };

  // Returns whether the operation succeeded.
  bool Await(const Operation& operation);
  // Takes events from the queue until the operation is done, and returns whether it is. Without
  // `block` it stops when there is no event. One thread takes them for all that wait.
  bool TakeEvents(const Operation& operation, bool block);

  grpc::CompletionQueue queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  const Caller* caller_ = nullptr;
  Slots* polling_ = nullptr;
  absl::Status read_status_;

  std::mutex mutex_;  // Guards these, and every Operation.
  std::condition_variable event_taken_;
  bool taking_ = false;
  Operation ended_;
};

}  // namespace draftd::transport
