// Another process's buffers on the same GPU, shared through CUDA IPC.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/matrix/view.h"

namespace draftd {

// The bytes of a cudaUUID_t, of a cudaIpcEventHandle_t and of each cudaIpcMemHandle_t.
struct PeerHandles {
  std::string gpu_uuid;
  std::string ready_event;
  std::vector<std::string> buffers;
};

// Closes the handles when it is destroyed. Not thread-safe.
class Peer {
 public:
  // A whole allocation, with the size that the driver gives it.
  struct Buffer {
    std::byte* data;
    int64_t bytes;
    DLDevice device;
  };

  virtual ~Peer() = default;
  virtual const std::vector<Buffer>& buffers() const = 0;

  // Whether the GPU has reached the peer's last record of its event. Does not wait: a stream that
  // waited for the event of a process that has died would wait for ever.
  virtual absl::StatusOr<bool> IsReady() = 0;
};

}  // namespace draftd
