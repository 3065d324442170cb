#include "server/service/mask_service.h"

#include <future>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/status_macros.h"
#include "draftd/v1/mask.pb.h"
#include "server/service/wire.h"

namespace draftd::service {
namespace {

using EmptyRows = absl::StatusOr<std::vector<int32_t>>;

static_assert(static_cast<int>(Dtype::kFloat32) == v1::DTYPE_FLOAT32 &&
              static_cast<int>(Dtype::kFloat16) == v1::DTYPE_FLOAT16 &&
              static_cast<int>(Dtype::kBfloat16) == v1::DTYPE_BFLOAT16);

// Turns one caller's messages into jobs.
class JobReader {
 public:
  JobReader(Coordinator& coordinator, const Caller& caller)
      : coordinator_(coordinator), caller_(caller) {}

  // The job borrows from `wire`, and from this until the next one. Its logits are dense, and
  // nowhere yet.
  absl::StatusOr<mask::Job> Read(const v1::MaskJob& wire) {
    std::span<const uint32_t> words = Column(wire.masks());
    int32_t width = wire.mask_words();
    if (wire.has_positions()) {
      DRAFTD_ASSIGN_OR_RETURN(made_, MakeMasks(wire));
      words = made_.words;
      width = made_.width;
    }
    if (width <= 0 || words.size() % width != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat(words.size(), " words do not make masks of ", width));
    }
    mask::Job job = {
        .logits = MatrixView::Dense(nullptr, static_cast<Dtype>(wire.dtype()), wire.rows(),
                                    wire.columns()),
        .masks = MatrixView::Dense(words.data(), Dtype::kInt32, std::ssize(words) / width, width),
        .vocab_size = wire.vocab_size()};
    DRAFTD_RETURN_IF_ERROR(job.SetArrays(Column(wire.mask_of_row()), Column(wire.d2t())));
    return job;
  }

  Masking& masking() { return coordinator_.masking(); }

 private:
  absl::StatusOr<Masks> MakeMasks(const v1::MaskJob& wire) {
    const v1::MaskPositions& at = wire.positions();
    if (!wire.masks().empty() || !wire.mask_of_row().empty() || at.ids_size() != wire.rows()) {
      return absl::InvalidArgumentError(
          "a job with positions has one for each row, and neither masks nor mask_of_row");
    }
    return coordinator_.MakeMasks(
        {at.client_id(), at.sequence(), Column(at.ids()), Column(at.lengths()),
         Column(at.path_counts()), Column(at.path_tokens())},
        caller_);
  }

  Coordinator& coordinator_;
  const Caller& caller_;
  Masks made_;
};

EmptyRows MaskChunk(JobReader& jobs, const v1::MaskJob& wire, std::string& logits) {
  DRAFTD_ASSIGN_OR_RETURN(mask::Job job, jobs.Read(wire));
  job.logits.data = reinterpret_cast<std::byte*>(logits.data());
  DRAFTD_RETURN_IF_ERROR(mask::CheckShapes(job));
  if (job.logits.bytes() != std::ssize(logits)) {
    return absl::InvalidArgumentError(absl::StrCat(wire.rows(), " x ", wire.columns(),
                                                   " logits of ", NameOf(job.logits.dtype),
                                                   " are not ", logits.size(), " bytes"));
  }
  return jobs.masking().Apply(job);
}

EmptyRows RunCall(JobReader& jobs, Peer& peer, const v1::InPlaceRequest& request,
                  const std::function<bool()>& cancelled) {
  if (!request.has_call()) {
    return absl::InvalidArgumentError("each message after the first must be a call");
  }
  const v1::InPlaceRequest::Call& call = request.call();
  DRAFTD_ASSIGN_OR_RETURN(mask::Job job, jobs.Read(call.job()));
  job.logits.row_stride = call.row_stride();
  job.logits.column_stride = call.column_stride() == 0 ? 1 : call.column_stride();
  return jobs.masking().ApplyInPlace(peer, call.buffer(), call.offset(), job, cancelled);
}

void ToWire(const EmptyRows& rows, v1::MaskReply& reply) {
  if (rows.ok()) return reply.mutable_empty_rows()->Assign(rows->begin(), rows->end());
  service::ToWire(rows.status(), *reply.mutable_refusal());
}

}  // namespace

absl::Status Mask(Coordinator& coordinator, Call& call) {
  // Two threads take turns, so one reads a chunk while the other masks and writes the last. Each
  // takes the second lock before it lets go of the first, which keeps the replies in order.
  std::mutex reading;
  std::mutex replying;
  const auto serve = [&] {
    JobReader jobs(coordinator, call.caller());
    v1::MaskRequest request;
    v1::MaskReply reply;
    while (true) {
      std::unique_lock read_turn(reading);
      if (!call.Read(request)) return absl::OkStatus();
      const std::lock_guard reply_turn(replying);
      read_turn.unlock();
      reply.Clear();
      const EmptyRows rows = MaskChunk(jobs, request.job(), *request.mutable_logits());
      ToWire(rows, reply);
      if (rows.ok()) reply.mutable_logits()->swap(*request.mutable_logits());
      if (!call.Write(reply)) return absl::OkStatus();
    }
  };
  auto second = std::async(std::launch::async, serve);
  absl::Status status = serve();
  status.Update(second.get());
  return status;
}

absl::Status MaskInPlace(Coordinator& coordinator, Call& call) {
  // A handle is a key to another process's memory, and means nothing on another machine.
  if (!call.on_unix_socket()) {
    return absl::FailedPreconditionError("masking in place needs a Unix socket");
  }
  v1::InPlaceRequest request;
  if (!call.Read(request) || !request.has_registration()) {
    return absl::InvalidArgumentError("the first message must register buffers");
  }
  const v1::InPlaceRequest::Registration& wire = request.registration();
  const PeerHandles handles = {
      wire.gpu_uuid(), wire.ready_event(), {wire.buffers().begin(), wire.buffers().end()}};
  DRAFTD_ASSIGN_OR_RETURN(const auto peer, coordinator.masking().Register(handles));
  JobReader jobs(coordinator, call.caller());
  for (v1::MaskReply reply; call.Write(reply) && call.Read(request);) {
    reply.Clear();
    ToWire(RunCall(jobs, *peer, request, [&] { return call.Cancelled(); }), reply);
  }
  return absl::OkStatus();
}

}  // namespace draftd::service
