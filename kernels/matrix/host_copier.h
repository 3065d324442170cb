// Copies matrices between the host and a GPU. This header needs no toolkit.
#pragma once

#include <functional>
#include <memory>

#include "kernels/matrix/view.h"

struct CUstream_st;

namespace draftd {

// Rows travel through a few pinned chunks that are allocated once. Each chunk has a stream of its
// own, of the lowest priority, so the host's copying, both directions and a kernel all overlap.
//
// The two views of a call have the same shape and type. The host's may have any strides; the GPU's
// rows must be dense and in order. Every call waits for its work, even if it fails. Not
// thread-safe. The GPU must be the calling thread's current one.
class HostCopier {
 public:
  // Launches work on `count` rows from `first` on, in `stream`.
  using Kernel = std::function<absl::Status(int64_t first, int64_t count, CUstream_st* stream)>;

  HostCopier();
  ~HostCopier();

  absl::Status Upload(const MatrixView& host, const MatrixView& gpu) {
    return Run(host, gpu, {.up = true});
  }
  absl::Status Download(const MatrixView& gpu, const MatrixView& host) {
    return Run(host, gpu, {.down = true});
  }
  // Each chunk goes up, through the kernel, and back to where it came from.
  absl::Status RoundTrip(const MatrixView& host, const MatrixView& gpu, Kernel kernel) {
    return Run(host, gpu, {true, std::move(kernel), true});
  }

 private:
  struct Route {
    bool up = false;
    Kernel kernel;
    bool down = false;
  };
  class Chunk;

  absl::Status Run(const MatrixView& host, const MatrixView& gpu, const Route& route);

  std::unique_ptr<Chunk[]> chunks_;
};

}  // namespace draftd
