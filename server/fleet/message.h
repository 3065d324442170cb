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

// Text from the future could not be dropped, and a drop from there would keep out all new text.
bool IsPlausibleTime(int64_t time);

// The last part of a corpus's subjects. It is a hash, because callers choose the names.
inline constexpr size_t kTopicBytes = 32;
std::string TopicOf(const CorpusName& name);
inline std::string TopicOf(const Message& message) {
  return message.topic().empty() ? TopicOf({message.tenant(), message.name()}) : message.topic();
}

// It has no lines yet.
Message NewMessage(const CorpusKey& key, const Stamp& stamp);
void AddLines(const CorpusText& text, uint64_t first, size_t count, Message& message);
size_t LineCount(const Message& message);
// Sets the checksum.
std::string Serialize(Message& message);

// For any bytes. INVALID_ARGUMENT unless they are a sound message about that corpus.
absl::StatusOr<Message> ParseOnTopic(absl::string_view bytes, const std::string& topic);
inline absl::StatusOr<Message> Parse(absl::string_view bytes, const CorpusName& name) {
  return ParseOnTopic(bytes, TopicOf(name));
}
std::vector<blend::Line> LinesIn(const Message& message);

}  // namespace draftd::fleet
