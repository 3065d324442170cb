// A back end runs batches on one device, the CPU or a GPU. It is all that the server knows of
// either.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/backend/work.h"
#include "kernels/blend/index_builder.h"
#include "kernels/blend/weights.h"
#include "kernels/mask/masker.h"
#include "kernels/matrix/peer.h"
#include "kernels/runtime/memory.h"

namespace draftd {

// All back ends give the same results, bit for bit.
class Backend : public blend::IndexBuilder {
 public:
  using OnLaunched = absl::FunctionRef<void()>;
  static constexpr int kMaxRunningBatches = 2;

  // "cpu", or "cuda:N (model)".
  virtual std::string name() const = 0;

  // The memory that rows must point into.
  virtual Memory& memory() = 0;

  // Runs the steps as one batch and waits for their results; feeds may end later, but before
  // anything that could see them. No text may be in two rows. After an error the rows' texts and
  // indexes are in no known state.
  //
  // One call at a time, except that a back end may call `on_launched` when it has only to wait. The
  // next call may then begin, up to kMaxRunningBatches, and its batch runs after this one.
  virtual absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) = 0;

  // Says that a batch of about `rows` rows will come within `time`, so that the threads which will
  // run it can stay awake. With a time of zero they may sleep again. Thread-safe.
  virtual void ExpectBatch(size_t /*rows*/, Nanoseconds /*time*/) {}

  // These two are thread-safe, and what they return works beside the batches.
  virtual std::unique_ptr<mask::Masker> NewMasker() = 0;
  virtual absl::StatusOr<std::unique_ptr<Peer>> OpenPeer(const PeerHandles& handles) = 0;
};

struct BackendChoice {
  std::unique_ptr<Backend> backend;
  std::string reason;  // Why this one, for the operator.
};

// Takes "cpu", "cuda", "cuda:N", or "auto": GPU 0 if it works, and the CPU if not. Naming a GPU
// that cannot be used is FAILED_PRECONDITION.
absl::StatusOr<BackendChoice> ChooseBackend(absl::string_view device,
                                            const blend::Weights& weights = blend::DefaultWeights(),
                                            int cpu_threads = 1);

}  // namespace draftd
