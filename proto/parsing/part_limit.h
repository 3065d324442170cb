// A bound on the memory that parsing a message takes.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstddef>

#include "absl/status/status.h"

namespace draftd {

// A part is a nested message, a string or an unknown field. Each takes two bytes on the wire and up
// to a hundred times that once parsed, so a limit on bytes alone would not protect the daemon.
inline constexpr size_t kMaxMessageParts = 1 << 18;

// Counts the parts of a serialised message of `bytes`, without allocating; a small one is not even
// read. RESOURCE_EXHAUSTED for too many, and INVALID_ARGUMENT if it finds the message malformed.
absl::Status CheckParts(const google::protobuf::Descriptor& type, size_t bytes,
                        google::protobuf::io::ZeroCopyInputStream& stream);

}  // namespace draftd
