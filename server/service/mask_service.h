// The calls that mask logits. mask.proto gives their meaning.
#pragma once

#include "server/coordinator/coordinator.h"
#include "server/service/call.h"

namespace draftd::service {

// Both are thread-safe. A call holds nothing that another client's step needs.
absl::Status Mask(Coordinator& coordinator, Call& call);
absl::Status MaskInPlace(Coordinator& coordinator, Call& call);

}  // namespace draftd::service
