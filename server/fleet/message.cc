#include "server/fleet/message.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/sha256.h"
#include "proto/corpus_file/frames.h"
#include "server/snapshot/messages.h"

namespace draftd::fleet {
namespace {

constexpr uint32_t kVersion = 1;

bool HasSoundLines(const Message& message) {
  constexpr uint64_t kMostLines = uint64_t{1} << 56;
  return message.lines().size() % sizeof(StoredLine) == 0 &&
         message.checksum() == Checksum(message.lines(), 0) && message.first_line() < kMostLines &&
         (!message.has_load_lines() ||
          message.first_line() + LineCount(message) <= message.load_lines()) &&
         std::ranges::all_of(LinesIn(message), CorpusLoad::IsValid);
}

}  // namespace

bool IsPlausibleTime(int64_t time) {
  constexpr std::chrono::microseconds kMostAhead = std::chrono::hours(1);
  return time > 0 && time <= WallTime() + kMostAhead.count();
}

std::string TopicOf(const CorpusName& name) { return HashOf(name).substr(0, kTopicBytes); }

Message NewMessage(const CorpusKey& key, const Stamp& stamp) {
  Message message;
  message.set_version(kVersion);
  message.set_tenant(key.tenant);
  message.set_name(key.name);
  message.set_tokenizer_id(key.tokenizer_id);
  message.set_time(stamp.time);
  message.set_writer(stamp.writer);
  message.set_first_line(stamp.first_line);
  return message;
}

void AddLines(const CorpusText& text, uint64_t first, size_t count, Message& message) {
  for (uint64_t number = first; number < first + count; ++number) {
    const StoredLine line = ToStored(text.line(number));
    message.mutable_lines()->append(BytesOf(line).data(), sizeof(line));
  }
}

size_t LineCount(const Message& message) { return message.lines().size() / sizeof(StoredLine); }

std::string Serialize(Message& message) {
  message.set_checksum(Checksum(message.lines(), 0));
  return message.SerializeAsString();
}

absl::StatusOr<Message> ParseOnTopic(absl::string_view bytes, const std::string& topic) {
  Message message;
  const bool parsed = message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  if (parsed && message.version() != kVersion) {
    return absl::InvalidArgumentError(absl::StrCat("it has version ", message.version()));
  }
  if (!parsed || !HasSoundLines(message)) return absl::InvalidArgumentError("it is damaged");
  if (TopicOf(message) != topic || (!message.drop() && !message.topic().empty())) {
    return absl::InvalidArgumentError("it is about another corpus");
  }
  if (!IsPlausibleTime(message.time())) {
    return absl::InvalidArgumentError("its time is missing, or is over an hour ahead");
  }
  return message;
}

std::vector<blend::Line> LinesIn(const Message& message) {
  std::vector<blend::Line> lines(LineCount(message));
  for (size_t i = 0; i < lines.size(); ++i) {
    StoredLine stored = {};
    std::memcpy(&stored, message.lines().data() + i * sizeof(stored), sizeof(stored));
    lines[i] = FromStored(stored);
  }
  return lines;
}

}  // namespace draftd::fleet
