// Writes and checks the messages of fleet.proto.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "draftd/fleet/v1/fleet.pb.h"
#include "server/corpus/replicator.h"

namespace draftd::fleet {

using Message = v1::Message;

// With 132 bytes to a line, a message stays well within the broker's default limit of 1 MiB.
inline constexpr size_t kMessageLines = 2048;

// The last part of a corpus's subjects. It is a hash, because callers choose the names.
std::string TopicOf(const CorpusName& name);
inline std::string TopicOf(const Message& message) {
  return TopicOf({message.tenant(), message.name()});
}

// It has no lines yet.
Message NewMessage(const CorpusKey& key, const Stamp& stamp);
void AddLines(const CorpusText& text, uint64_t first, size_t count, Message& message);
size_t LineCount(const Message& message);
// Sets the checksum.
std::string Serialize(Message& message);

// For any bytes. INVALID_ARGUMENT unless they are a sound message about that corpus.
absl::StatusOr<Message> Parse(absl::string_view bytes, const CorpusName& name);
std::vector<blend::Line> LinesIn(const Message& message);

}  // namespace draftd::fleet
