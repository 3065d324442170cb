// The Masker service, over an engine's masking.
#pragma once

#include "server/engine/masking.h"
#include "server/rpc/service.h"

namespace draftd::rpc {

// Each stream has threads of its own, and holds nothing that a step needs.
class MaskService final : public Service {
 public:
  static constexpr char kName[] = "draftd.v1.Masker";

  MaskService(Gate& gate, Masking& masking);

 private:
  absl::Status Mask(Call& call);
  absl::Status MaskInPlace(Call& call);

  Masking& masking_;
};

}  // namespace draftd::rpc
