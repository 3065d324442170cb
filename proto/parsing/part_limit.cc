#include "proto/parsing/part_limit.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>

#include "absl/strings/str_cat.h"

namespace draftd {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

// Whether the field's value goes into a number or a column, and so takes no part.
bool IsNumeric(const pb::FieldDescriptor* field, Wire::WireType sent) {
  if (field == nullptr || !pb::FieldDescriptor::IsTypePackable(field->type())) return false;
  return sent == pb::internal::WireFormat::WireTypeForFieldType(field->type()) ||
         (field->is_repeated() && sent == Wire::WIRETYPE_LENGTH_DELIMITED);
}

// False if the message is malformed, or as soon as it has too many parts. The protocol's types are
// not recursive, which bounds the depth.
bool Count(const pb::Descriptor& type, pb::io::CodedInputStream& input, size_t& parts) {
  while (const uint32_t tag = input.ReadTag()) {
    const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const Wire::WireType sent = Wire::GetTagWireType(tag);
    // Groups are not in proto3, and skipping one would hide its fields.
    if (sent == Wire::WIRETYPE_START_GROUP) return false;
    if (!IsNumeric(field, sent) && ++parts > kMaxMessageParts) return false;
    if (field == nullptr || field->message_type() == nullptr ||
        sent != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&input, tag)) return false;
      continue;
    }
    int length = 0;
    if (!input.ReadVarintSizeAsInt(&length)) return false;
    const auto outer = input.PushLimit(length);
    if (!Count(*field->message_type(), input, parts)) return false;
    input.PopLimit(outer);
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::Status CheckParts(const pb::Descriptor& type, size_t bytes,
                        pb::io::ZeroCopyInputStream& stream) {
  if (bytes <= 2 * kMaxMessageParts) return absl::OkStatus();
  pb::io::CodedInputStream input(&stream);
  size_t parts = 0;
  if (Count(type, input, parts)) return absl::OkStatus();
  if (parts <= kMaxMessageParts) {
    return absl::InvalidArgumentError(absl::StrCat("the message is not a ", type.name()));
  }
  return absl::ResourceExhaustedError(absl::StrCat("the message is past the limit of ",
                                                   kMaxMessageParts,
                                                   " nested messages, strings and unknown fields"));
}

}  // namespace draftd
