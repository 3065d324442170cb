#include "draftd/masker.h"

#include <algorithm>

#include "client/src/from_wire.h"
#include "client/src/mask_job.h"
#include "client/transport/async_stream.h"
#include "draftd/v1/mask.grpc.pb.h"

namespace draftd::client {

// Keeps a chunk going up while others come down.
class Masker::Transfer {
 public:
  explicit Transfer(const Connection& connection)
      : stream_(connection, &v1::Masker::Stub::PrepareAsyncMask) {}

  absl::StatusOr<Masked> Run(const MaskingJob& job, Deadline deadline) {
    const int64_t rows = std::max<int64_t>(1, kMaskChunkBytes / job.logits.row_bytes());
    Masked masked;
    for (int64_t sent = 0, received = 0; received < job.logits.rows;) {
      if (sent < job.logits.rows && stream_.can_write()) {
        Send(job, sent, rows);
        sent += rows;
      }
      DRAFTD_RETURN_IF_ERROR(stream_.Progress(deadline));
      if (!stream_.TakeReply(reply_)) continue;
      DRAFTD_RETURN_IF_ERROR(Receive(job.logits.Rows(received, rows)));
      for (const int32_t row : reply_.empty_rows()) {
        masked.empty_rows.push_back(static_cast<int32_t>(received + row));
      }
      received += rows;
    }
    return masked;
  }

 private:
  static MatrixView Packed(const std::string& bytes, const MatrixView& like) {
    return MatrixView::Dense(bytes.data(), like.dtype, like.rows, like.columns);
  }

  void Send(const MaskingJob& job, int64_t first, int64_t rows) {
    ToWire(job, *request_.mutable_job(), first, rows);
    const MatrixView chunk = job.logits.Rows(first, rows);
    request_.mutable_logits()->resize(chunk.bytes());
    CopyOnHost(chunk, Packed(request_.logits(), chunk));
    stream_.Write(request_);
  }

  absl::Status Receive(const MatrixView& logits) const {
    if (reply_.has_refusal()) return FromWire(reply_.refusal());
    if (std::ssize(reply_.logits()) != logits.bytes()) {
      return absl::InternalError("the daemon's reply does not fit the logits");
    }
    CopyOnHost(Packed(reply_.logits(), logits), logits);
    return absl::OkStatus();
  }

  AsyncStream<v1::MaskRequest, v1::MaskReply> stream_;
  v1::MaskRequest request_;
  v1::MaskReply reply_;
};

Masker::Masker(const Connection& connection) : connection_(connection.Separate()) {}
Masker::~Masker() = default;

absl::StatusOr<Masked> Masker::Mask(const DLTensor& logits, const DLTensor& masks,
                                    const MaskOptions& options) {
  DRAFTD_ASSIGN_OR_RETURN(const MaskingJob job, MakeJob(logits, masks, options));
  return Run(job, options);
}

absl::StatusOr<Masked> Masker::Mask(const DLTensor& logits, const v1::MaskPositions& positions,
                                    const MaskOptions& options) {
  DRAFTD_ASSIGN_OR_RETURN(const MaskingJob job, MakeJob(logits, positions, options));
  return Run(job, options);
}

absl::StatusOr<Masked> Masker::Run(const MaskingJob& job, const MaskOptions& options) {
  if (!job.logits.on_host()) {
    return absl::InvalidArgumentError("the logits are on a GPU, and need an InPlaceMasker");
  }
  if (!transfer_) transfer_ = std::make_unique<Transfer>(connection_);
  absl::StatusOr<Masked> masked = transfer_->Run(job, Clock::now() + options.timeout);
  if (masked.ok()) return masked;
  transfer_ = nullptr;
  // Masking twice is masking once, so it does not matter which rows came back.
  return FallBack(*mask::MakeCpuMasker(), job, options, masked.status());
}

}  // namespace draftd::client
