// The calls that mask logits. mask.proto gives their meaning.
#pragma once

#include "server/coordinator/coordinator.h"
#include "server/service/call.h"

namespace draftd::service {

// Thread-safe. A call holds nothing that another client's step needs.
class MaskService {
 public:
  explicit MaskService(Coordinator& coordinator) : coordinator_(coordinator) {}

  absl::Status Mask(Call& call);
  absl::Status MaskInPlace(Call& call);

 private:
  Coordinator& coordinator_;
};

}  // namespace draftd::service
