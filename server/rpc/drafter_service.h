// The Drafter service, over an engine.
#pragma once

#include <cstdint>
#include <vector>

#include "draftd/v1/draftd.grpc.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/credentials.h"
#include "server/rpc/server_options.h"

namespace draftd::rpc {

// On gRPC's synchronous API: each stream has a thread, which reads a step, runs it (and the batch,
// if it is first in line) and writes the reply, with no hand-off. A client that stops reading
// blocks only that thread.
class DrafterService final : public v1::Drafter::Service {
 public:
  DrafterService(Engine& engine, const Credentials& credentials, ServerOptions options);

  grpc::Status StepStream(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::StepReply, v1::StepRequest>* stream) override;
  grpc::Status Step(grpc::ServerContext* context, const v1::StepRequest* request,
                    v1::StepReply* reply) override;
  grpc::Status ReadHistory(grpc::ServerContext* context, const v1::ReadHistoryRequest* request,
                           v1::ReadHistoryReply* reply) override;
  grpc::Status GetInfo(grpc::ServerContext* context, const v1::GetInfoRequest* request,
                       v1::GetInfoReply* reply) override;
  grpc::Status Inspect(grpc::ServerContext* context, const v1::InspectRequest* request,
                       v1::InspectReply* reply) override;

  grpc::Status Echo(grpc::ServerContext* context,
                    grpc::ServerReaderWriter<v1::EchoMessage, v1::EchoMessage>* stream) override;

 private:
  // Kept between the steps of a stream, for its capacity.
  struct Scratch {
    std::vector<Open> opens;
    StepOutput output;
  };

  void RunStep(const Caller& caller, const v1::StepRequest& request, Scratch& scratch,
               v1::StepReply& reply);

  Engine& engine_;
  const Credentials& credentials_;
  const ServerOptions options_;
  const uint64_t instance_id_;
};

}  // namespace draftd::rpc
