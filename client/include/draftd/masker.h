// Masking logits that are on the host, by streaming them through the daemon.
#pragma once

#include <dlpack/dlpack.h>

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "draftd/connection.h"
#include "draftd/v1/mask.pb.h"

namespace draftd::client {

struct MaskingJob;

// Logits travel in messages of as many whole rows as fit in this, and at least one.
inline constexpr int64_t kMaskChunkBytes = 1 << 20;

// mask.proto gives the meaning of the first three.
struct MaskOptions {
  int64_t vocab_size = 0;
  std::span<const int32_t> mask_of_row;
  std::span<const int32_t> d2t;
  // How long to wait for the daemon.
  std::chrono::microseconds timeout = std::chrono::seconds(1);
  // If the daemon is late or fails: mask in this process, or else return the error.
  bool fall_back = true;
};

struct Masked {
  // Rows with nothing allowed. They are all -inf, and must not be sampled from.
  std::vector<int32_t> empty_rows;
  // Why this process did the masking, if it did.
  absl::Status daemon_status;
};

// It fails closed: OK means that every row is masked. After an error the logits must not be
// sampled from; after INVALID_ARGUMENT they are as they were. Only the calling thread ever writes
// them. Not thread-safe.
class Masker {
 public:
  // Opens a connection of its own to the same daemon, so that steps never queue behind logits.
  explicit Masker(const Connection& connection);
  ~Masker();

  // In place. Logits are float32, float16 or bfloat16, and masks int32.
  absl::StatusOr<Masked> Mask(const DLTensor& logits, const DLTensor& masks,
                              const MaskOptions& options = {});
  // The same, with masks that the daemon makes from its requests' grammars. This process has none
  // to fall back on, and any error may leave some rows masked.
  absl::StatusOr<Masked> Mask(const DLTensor& logits, const v1::MaskPositions& positions,
                              const MaskOptions& options = {});

 private:
  class Transfer;

  absl::StatusOr<Masked> Run(const MaskingJob& job, const MaskOptions& options);

  Connection connection_;
  std::unique_ptr<Transfer> transfer_;  // Null before the first call and after a failure.
};

}  // namespace draftd::client
