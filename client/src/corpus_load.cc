#include "draftd/corpus_load.h"

#include <grpcpp/channel.h>

#include <algorithm>

#include "base/status_macros.h"
#include "client/transport/call_status.h"
#include "draftd/v1/draftd.grpc.pb.h"

namespace draftd::client {
namespace {

constexpr size_t kMessageTokens = 1 << 16;
// The daemon keeps no more of a context than this.
constexpr size_t kContextTokens = 32;

}  // namespace

struct CorpusLoad::Call {
  std::string address;
  grpc::ClientContext context;
  v1::CorpusInfo info;
  std::unique_ptr<grpc::ClientWriter<v1::LoadRequest>> writer;
  v1::LoadRequest message;
  size_t message_tokens = 0;
  absl::Status ended;  // Why no more can be sent.
};

CorpusLoad::CorpusLoad(const Connection& connection, const v1::LoadRequest& header,
                       std::chrono::seconds timeout)
    : call_(std::make_unique<Call>()) {
  call_->context.set_deadline(std::chrono::system_clock::now() + timeout);
  call_->writer =
      v1::Corpora::Stub(connection.Prepare(call_->context)).Load(&call_->context, &call_->info);
  call_->address = connection.address();
  call_->message = header;
}

CorpusLoad::~CorpusLoad() { call_->context.TryCancel(); }

absl::Status CorpusLoad::Add(std::span<const int32_t> context, std::span<const int32_t> tokens) {
  DRAFTD_RETURN_IF_ERROR(call_->ended);
  context = context.last(std::min(context.size(), kContextTokens));
  v1::Document& document = *call_->message.add_documents();
  document.mutable_context()->Assign(context.begin(), context.end());
  document.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  call_->message_tokens += 1 + context.size() + tokens.size();
  if (call_->message_tokens < kMessageTokens) return absl::OkStatus();
  if (!call_->writer->Write(call_->message)) {
    call_->ended = CallStatus(call_->address, call_->writer->Finish());
    call_->ended.Update(absl::UnavailableError("the daemon ended the load"));
  }
  call_->message.Clear();
  call_->message_tokens = 0;
  return call_->ended;
}

absl::StatusOr<v1::CorpusInfo> CorpusLoad::Commit() {
  DRAFTD_RETURN_IF_ERROR(call_->ended);
  call_->message.set_commit(true);
  call_->writer->WriteLast(call_->message, {});
  call_->ended = CallStatus(call_->address, call_->writer->Finish());
  DRAFTD_RETURN_IF_ERROR(call_->ended);
  call_->ended = absl::FailedPreconditionError("the load has been committed");
  return call_->info;
}

}  // namespace draftd::client
