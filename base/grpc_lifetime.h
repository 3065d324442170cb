// Keeps gRPC's library initialised for as long as the process runs.
#pragma once

#include <grpc/grpc.h>

namespace draftd {

// Keeps gRPC running until the process ends. Otherwise destroying its last object shuts it down,
// which takes ten seconds if a write has lately had to wait.
inline void KeepGrpcRunning() { [[maybe_unused]] static const bool kStarted = (grpc_init(), true); }

}  // namespace draftd
