// What every call goes through before its handler: the caller's credential, and the limit on calls.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <functional>
#include <list>
#include <string>
#include <utility>

#include "base/slots.h"
#include "base/status_macros.h"
#include "server/rpc/call.h"
#include "server/rpc/credentials.h"
#include "server/rpc/polled_method.h"

namespace draftd::rpc {

// Shared by a server's services.
struct Gate {
  const Credentials credentials;
  Slots calls;
  const std::function<void(const absl::Status&)> on_failure;
};

// Takes the place of gRPC's generated services, which parse a message before anything can check it
// or its sender. Each call has a thread, so a step is read, run and
// answered with no hand-off, and a caller that stops reading blocks only itself.
class Service : public grpc::Service {
 public:
  // As PolledMethod's, for each of them.
  void Start();
  void Join();

 protected:
  // `name` is the service's full name. The gate must outlive this.
  Service(std::string name, Gate& gate) : name_(std::move(name)), gate_(gate) {}

  template <typename Derived>
  void Serve(const char* method, absl::Status (Derived::*handler)(Call&)) {
    Add(method, std::bind_front(handler, static_cast<Derived*>(this)));
  }

  template <typename Derived, typename Request, typename Reply>
  void Serve(const char* method,
             absl::Status (Derived::*handler)(const Caller&, const Request&, Reply&)) {
    Add(method, [handler, self = static_cast<Derived*>(this)](Call& call) {
      Request request;
      Reply reply;
      if (!call.Read(request)) return NoMessage();
      DRAFTD_RETURN_IF_ERROR((self->*handler)(call.caller(), request, reply));
      call.Write(reply);
      return absl::OkStatus();
    });
  }

  // The handler must not ask whether the call is cancelled.
  template <typename Derived>
  void ServePolled(const char* method, absl::Status (Derived::*handler)(Call&),
                   grpc::ServerBuilder& builder, int polling_calls) {
    AddPolled(method, std::bind_front(handler, static_cast<Derived*>(this)), builder,
              polling_calls);
  }

  static absl::Status NoMessage() { return absl::InvalidArgumentError("the call has no message"); }

 private:
  using Handler = std::function<absl::Status(Call&)>;

  void Add(const char* method, Handler handler);
  void AddPolled(const char* method, Handler handler, grpc::ServerBuilder& builder,
                 int polling_calls);
  grpc::Status RunAndReport(const Handler& handler, const grpc::ServerContext& context,
                            Call::Stream& stream);
  absl::Status Run(const Handler& handler, const grpc::ServerContext& context,
                   Call::Stream& stream);

  const std::string name_;
  Gate& gate_;
  std::list<std::string> paths_;  // gRPC keeps pointers to them.
  std::list<PolledMethod> polled_;
};

}  // namespace draftd::rpc
