#include "server/fleet/change.h"

#include <algorithm>
#include <fstream>

#include "base/files.h"
#include "base/status_macros.h"
#include "proto/corpus_file/frames.h"

namespace draftd::fleet {
namespace {

// A reader gives up a load that has stood still for ten times this.
constexpr std::chrono::minutes kLongestPause(1);

// The sequence of the last of the messages, from the first on, that were made before `time`.
absl::StatusOr<uint64_t> LastMadeBefore(const Broker& broker, const CorpusName& name, int64_t time,
                                        absl::FunctionRef<bool()> go_on) {
  DRAFTD_ASSIGN_OR_RETURN(Broker::Reader reader, broker.StartReading(TopicOf(name), 0));
  uint64_t last = 0;
  while (!reader.at_end) {
    if (!go_on()) return absl::CancelledError();
    DRAFTD_ASSIGN_OR_RETURN(const std::vector<Stored> read, broker.Read(reader));
    for (const Stored& stored : read) {
      const absl::StatusOr<Message> message = Parse(stored.bytes, name);
      if (message.ok() && message->time() >= time) return last;
      last = stored.sequence;
    }
  }
  return last;
}

}  // namespace

absl::StatusOr<int64_t> LastDropTime(const Broker& broker, const CorpusName& name) {
  DRAFTD_ASSIGN_OR_RETURN(const Stored last, broker.Last(Stream::kDrops, TopicOf(name)));
  const absl::StatusOr<Message> message = Parse(last.bytes, name);
  return message.ok() && message->drop() ? message->time() : 0;
}

Change Change::Load(const CorpusKey& key, const Stamp& stamp, CorpusText text, bool may_expire) {
  Change change;
  change.header_ = NewMessage(key, stamp);
  change.header_.set_load_lines(text.size());
  change.header_.set_may_expire(may_expire);
  change.text_ = std::move(text);
  return change;
}

Change Change::Drop(const CorpusName& name, int64_t time) {
  Change change;
  change.header_ = NewMessage({.name = name.second, .tenant = name.first}, {.time = time});
  change.header_.set_drop(true);
  return change;
}

absl::StatusOr<Change> Change::Read(const std::string& path) {
  Change change;
  change.path_ = path;
  const absl::Status status = change.ForEachMessage([&](Message& first) {
    first.clear_lines();
    change.header_ = std::move(first);
    return absl::CancelledError();
  });
  if (!absl::IsCancelled(status)) return status;
  return change;
}

absl::Status Change::MoveTo(const std::string& path) {
  DRAFTD_ASSIGN_OR_RETURN(const auto file, NewFile::Create(path, 0600));
  FrameChain chain;
  DRAFTD_RETURN_IF_ERROR(
      ForEachMessage([&](Message& message) { return file->Write(chain.Add(Serialize(message))); }));
  DRAFTD_RETURN_IF_ERROR(file->Commit());
  path_ = path;
  text_ = {};
  return absl::OkStatus();
}

// Even a drop or an empty load has one.
absl::Status Change::ForEachMessage(absl::FunctionRef<absl::Status(Message&)> take) const {
  std::ifstream file(path_, std::ios::binary);
  FrameChain chain;
  std::string bytes;
  for (uint64_t line = 0;;) {
    Message message = header_;
    if (path_.empty()) {
      message.set_first_line(line);
      AddLines(text_, text_.begin() + line, std::min(kMessageLines, text_.size() - line), message);
    } else if (!chain.Read(file, bytes).ok() || !message.ParseFromString(bytes)) {
      return absl::DataLossError("its file is damaged or gone");
    }
    line += LineCount(message);
    const bool last = line >= message.load_lines();
    DRAFTD_RETURN_IF_ERROR(take(message));
    if (last) return absl::OkStatus();
  }
}

absl::Status Change::Send(const Broker& broker, absl::FunctionRef<bool()> go_on) {
  return header_.drop() ? SendDrop(broker, go_on) : SendLoad(broker, go_on);
}

absl::Status Change::SendLoad(const Broker& broker, absl::FunctionRef<bool()> go_on) {
  DRAFTD_ASSIGN_OR_RETURN(const int64_t dropped,
                          LastDropTime(broker, {header_.tenant(), header_.name()}));
  if (dropped > header_.time()) return absl::OkStatus();
  if (std::chrono::steady_clock::now() - last_progress_ > kLongestPause) sent_lines_ = 0;
  const std::string topic = TopicOf(header_);
  return ForEachMessage([&](Message& message) {
    if (message.first_line() < sent_lines_) return absl::OkStatus();
    if (!go_on()) return absl::CancelledError();
    DRAFTD_RETURN_IF_ERROR(broker.Send(Stream::kText, topic, Serialize(message)));
    sent_lines_ = message.first_line() + LineCount(message);
    last_progress_ = std::chrono::steady_clock::now();
    return absl::OkStatus();
  });
}

absl::Status Change::SendDrop(const Broker& broker, absl::FunctionRef<bool()> go_on) {
  const CorpusName name = {header_.tenant(), header_.name()};
  const std::string topic = TopicOf(name);
  DRAFTD_ASSIGN_OR_RETURN(const int64_t dropped, LastDropTime(broker, name));
  if (dropped < header_.time()) {
    DRAFTD_RETURN_IF_ERROR(broker.Send(Stream::kDrops, topic, Serialize(header_)));
  }
  // A drop that comes late must spare the text that was made after it.
  DRAFTD_ASSIGN_OR_RETURN(const uint64_t last,
                          LastMadeBefore(broker, name, std::max(dropped, header_.time()), go_on));
  return last == 0 ? absl::OkStatus() : broker.Purge(topic, last);
}

}  // namespace draftd::fleet
