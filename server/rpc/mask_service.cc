#include "server/rpc/mask_service.h"

#include <mutex>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "draftd/v1/mask.pb.h"
#include "server/rpc/wire.h"

namespace draftd::rpc {
namespace {

using EmptyRows = absl::StatusOr<std::vector<int32_t>>;

static_assert(static_cast<int>(Dtype::kFloat32) == v1::DTYPE_FLOAT32 &&
              static_cast<int>(Dtype::kFloat16) == v1::DTYPE_FLOAT16 &&
              static_cast<int>(Dtype::kBfloat16) == v1::DTYPE_BFLOAT16);

// Borrows from `wire`. The logits are dense, and nowhere yet.
absl::StatusOr<mask::Job> FromWire(const v1::MaskJob& wire) {
  if (wire.mask_words() <= 0 || wire.masks_size() % wire.mask_words() != 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(wire.masks_size(), " words do not make masks of ", wire.mask_words()));
  }
  mask::Job job = {
      .logits =
          MatrixView::Dense(nullptr, static_cast<Dtype>(wire.dtype()), wire.rows(), wire.columns()),
      .masks = MatrixView::Dense(wire.masks().data(), Dtype::kInt32,
                                 wire.masks_size() / wire.mask_words(), wire.mask_words()),
      .vocab_size = wire.vocab_size()};
  DRAFTD_RETURN_IF_ERROR(job.SetArrays(Column(wire.mask_of_row()), Column(wire.d2t())));
  return job;
}

EmptyRows MaskChunk(Masking& masking, const v1::MaskJob& wire, std::string& logits) {
  DRAFTD_ASSIGN_OR_RETURN(mask::Job job, FromWire(wire));
  job.logits.data = reinterpret_cast<std::byte*>(logits.data());
  DRAFTD_RETURN_IF_ERROR(mask::CheckShapes(job));
  if (job.logits.bytes() != std::ssize(logits)) {
    return absl::InvalidArgumentError(absl::StrCat(wire.rows(), " x ", wire.columns(),
                                                   " logits of ", NameOf(job.logits.dtype),
                                                   " are not ", logits.size(), " bytes"));
  }
  return masking.Apply(job);
}

EmptyRows RunCall(Masking& masking, Peer& peer, const v1::InPlaceRequest& request,
                  const grpc::ServerContext& context) {
  if (!request.has_call()) {
    return absl::InvalidArgumentError("each message after the first must be a call");
  }
  const v1::InPlaceRequest::Call& call = request.call();
  DRAFTD_ASSIGN_OR_RETURN(mask::Job job, FromWire(call.job()));
  job.logits.row_stride = call.row_stride();
  job.logits.column_stride = call.column_stride() == 0 ? 1 : call.column_stride();
  return masking.ApplyInPlace(peer, call.buffer(), call.offset(), job,
                              [&] { return context.IsCancelled(); });
}

void ToWire(const EmptyRows& rows, v1::MaskReply& reply) {
  if (rows.ok()) return reply.mutable_empty_rows()->Assign(rows->begin(), rows->end());
  rpc::ToWire(rows.status(), *reply.mutable_refusal());
}

}  // namespace

MaskService::MaskService(Gate& gate, Masking& masking) : Service(kName, gate), masking_(masking) {
  Serve("Mask", &MaskService::Mask);
  Serve("MaskInPlace", &MaskService::MaskInPlace);
}

absl::Status MaskService::Mask(Call& call) {
  // Two threads take turns, so one reads a chunk while the other masks and writes the last. Each
  // takes the second lock before it lets go of the first, which keeps the replies in order.
  std::mutex reading;
  std::mutex replying;
  const auto serve = [&] {
    v1::MaskRequest request;
    v1::MaskReply reply;
    while (true) {
      std::unique_lock read_turn(reading);
      if (!call.Read(request)) return;
      const std::lock_guard reply_turn(replying);
      read_turn.unlock();
      reply.Clear();
      const EmptyRows rows = MaskChunk(masking_, request.job(), *request.mutable_logits());
      ToWire(rows, reply);
      if (rows.ok()) reply.mutable_logits()->swap(*request.mutable_logits());
      if (!call.Write(reply)) return;
    }
  };
  const std::jthread second(serve);
  serve();
  return absl::OkStatus();
}

absl::Status MaskService::MaskInPlace(Call& call) {
  // A handle is a key to another process's memory, and means nothing on another machine.
  if (!absl::StartsWith(call.context().peer(), "unix:")) {
    return absl::FailedPreconditionError("masking in place needs a Unix socket");
  }
  v1::InPlaceRequest request;
  if (!call.Read(request) || !request.has_registration()) {
    return absl::InvalidArgumentError("the first message must register buffers");
  }
  const v1::InPlaceRequest::Registration& wire = request.registration();
  const PeerHandles handles = {
      wire.gpu_uuid(), wire.ready_event(), {wire.buffers().begin(), wire.buffers().end()}};
  DRAFTD_ASSIGN_OR_RETURN(const auto peer, masking_.Register(handles));
  for (v1::MaskReply reply; call.Write(reply) && call.Read(request);) {
    reply.Clear();
    ToWire(RunCall(masking_, *peer, request, call.context()), reply);
  }
  return absl::OkStatus();
}

}  // namespace draftd::rpc
