// The Masker service, over an engine's masking.
#pragma once

#include "draftd/v1/mask.grpc.pb.h"
#include "server/engine/masking.h"
#include "server/rpc/credentials.h"

namespace draftd::rpc {

// Each stream has threads of its own, and holds nothing that a step needs.
class MaskService final : public v1::Masker::Service {
 public:
  MaskService(Masking& masking, const Credentials& credentials)
      : masking_(masking), credentials_(credentials) {}

  grpc::Status Mask(grpc::ServerContext* context,
                    grpc::ServerReaderWriter<v1::MaskReply, v1::MaskRequest>* stream) override;
  grpc::Status MaskInPlace(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::MaskReply, v1::InPlaceRequest>* stream) override;

 private:
  Masking& masking_;
  const Credentials& credentials_;
};

}  // namespace draftd::rpc
