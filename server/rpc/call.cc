#include "server/rpc/call.h"

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "proto/part_limit.h"

namespace draftd::rpc {
namespace {

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  grpc::ProtoBufferReader counted(&bytes);
  DRAFTD_RETURN_IF_ERROR(CheckParts(type, bytes.Length(), counted));
  grpc::ProtoBufferReader parsed(&bytes);
  if (message.ParseFromZeroCopyStream(&parsed)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the message is not a ", type.name()));
}

}  // namespace

bool Call::Read(google::protobuf::Message& message) {
  grpc::ByteBuffer bytes;
  if (!read_status_.ok() || !stream_.Read(bytes)) return false;
  read_status_ = Parse(bytes, message);
  return read_status_.ok();
}

}  // namespace draftd::rpc
