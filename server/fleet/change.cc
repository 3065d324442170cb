#include "server/fleet/change.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "proto/corpus_file/frames.h"
#include "proto/corpus_file/lines.h"

namespace draftd::fleet {
namespace {

// A reader gives up a load that has stood still for ten times this.
constexpr std::chrono::minutes kLongestPause(1);

// A corpus at its bound must not fill the stream with loads that no daemon would keep. Finding them
// means reading all its loads, so that is done only as the stream grows by a quarter of a corpus.
bool IsTimeToTidy(uint64_t used, uint64_t added, size_t max_lines) {
  const uint64_t corpus = max_lines * sizeof(StoredLine);
  const uint64_t step = corpus / 4 + 1;
  return used + added > corpus && (used + added) / step > used / step;
}

}  // namespace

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

Change Change::DropOfTopic(const std::string& topic, int64_t time) {
  Change change = Drop({}, time);
  change.header_.set_topic(topic);
  return change;
}

absl::StatusOr<Change> Change::Read(const std::string& path) {
  Change change;
  change.begun_ = true;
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
  if (absl::Status status = file->Commit(); !status.ok()) {
    unlink(path.c_str());
    return status;
  }
  path_ = path;
  text_ = {};
  return absl::OkStatus();
}

// Even a drop or an empty load has one.
absl::Status Change::ForEachMessage(absl::FunctionRef<absl::Status(Message&)> take) const {
  std::ifstream file(path_, std::ios::binary);
  if (!path_.empty() && !file && errno != ENOENT) {
    return absl::UnavailableError(FileError("read", path_).message());
  }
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

uint64_t Change::BytesFrom(uint64_t line) const {
  // For a message's other fields, its subject, and the broker's own record of it.
  constexpr uint64_t kOverhead = 256;
  const uint64_t lines = header_.load_lines() - line;
  const uint64_t messages = lines / kMessageLines + 1;
  return lines * sizeof(StoredLine) + messages * (header_.ByteSizeLong() + kOverhead);
}

absl::Status Change::CheckFits(const Broker::Room& room) const {
  if (BytesFrom(0) <= room.free()) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the load needs ", BytesFrom(0), " bytes on the broker, which has ", room.free(), " free of ",
      room.total, " for loads. Drop a corpus, or raise --broker-bytes and the size of the stream ",
      "DRAFTD_LOADS"));
}

absl::Status Change::CheckFits(const Broker& broker, size_t max_lines, GoOn go_on) const {
  DRAFTD_ASSIGN_OR_RETURN(const Broker::Room room, broker.RoomForLoads());
  return CheckFits(room).ok() ? absl::OkStatus()
                              : FindRoom(broker, room, max_lines, go_on).status();
}

absl::StatusOr<LoadSurvey> Change::FindRoom(const Broker& broker, const Broker::Room& room,
                                            size_t max_lines, GoOn go_on) const {
  if (BytesFrom(0) > room.total) return CheckFits(room);
  DRAFTD_ASSIGN_OR_RETURN(LoadSurvey survey, SurveyLoads(broker, header_, max_lines, go_on));
  const uint64_t used = room.used - std::min(room.used, survey.needless_bytes);
  if (!survey.stored) DRAFTD_RETURN_IF_ERROR(CheckFits({used, room.total}));
  return survey;
}

absl::Status Change::Send(const Broker& broker, size_t max_lines, GoOn go_on) {
  return header_.drop() ? SendDrop(broker, go_on) : SendLoad(broker, max_lines, go_on);
}

absl::Status Change::SendLoad(const Broker& broker, size_t max_lines, GoOn go_on) {
  const std::string topic = TopicOf(header_);
  DRAFTD_ASSIGN_OR_RETURN(LastDrop drop, LastDropOf(broker, topic));
  if (drop.time <= header_.time()) {
    absl::Status sent = SendLines(broker, max_lines, go_on);
    if (begun_ && (absl::IsResourceExhausted(sent) || absl::IsDataLoss(sent))) {
      sent_lines_ = 0;
      DRAFTD_RETURN_IF_ERROR(RemoveLoads(broker, topic, {header_.writer()}, go_on));
      begun_ = false;
    }
    if (!sent.ok()) return sent;
    // A drop that has come meanwhile has not seen the last parts.
    DRAFTD_ASSIGN_OR_RETURN(drop, LastDropOf(broker, topic));
  }
  return begun_ && drop.time > header_.time() ? RemoveOlder(broker, topic, drop.time, go_on)
                                              : absl::OkStatus();
}

absl::Status Change::SendLines(const Broker& broker, size_t max_lines, GoOn go_on) {
  const bool same_stream =
      std::exchange(stream_id_, broker.stream_ids().loads) == broker.stream_ids().loads;
  if (!same_stream || std::chrono::steady_clock::now() - last_progress_ > kLongestPause) {
    sent_lines_ = 0;
  }
  const std::string topic = TopicOf(header_);
  DRAFTD_ASSIGN_OR_RETURN(const Broker::Room room, broker.RoomForLoads());
  const uint64_t bytes = BytesFrom(sent_lines_);
  if (bytes > room.free() || (sent_lines_ == 0 && IsTimeToTidy(room.used, bytes, max_lines))) {
    DRAFTD_ASSIGN_OR_RETURN(const LoadSurvey survey, FindRoom(broker, room, max_lines, go_on));
    if (survey.stored) return absl::OkStatus();
    sent_lines_ = 0;
    if (survey.needless_bytes > 0) {
      DRAFTD_RETURN_IF_ERROR(RemoveLoads(broker, topic, survey.needless, go_on));
    }
  }
  return ForEachMessage([&](Message& message) {
    if (message.first_line() < sent_lines_) return absl::OkStatus();
    if (!go_on()) return absl::CancelledError();
    begun_ = true;
    DRAFTD_RETURN_IF_ERROR(broker.Send(Stream::kLoads, topic, Serialize(message)));
    sent_lines_ = message.first_line() + LineCount(message);
    last_progress_ = std::chrono::steady_clock::now();
    return absl::OkStatus();
  });
}

absl::Status Change::SendDrop(const Broker& broker, GoOn go_on) const {
  const std::string topic = TopicOf(header_);
  // The stream keeps one drop, so an earlier one must never replace a later one.
  while (go_on()) {
    DRAFTD_ASSIGN_OR_RETURN(const LastDrop last, LastDropOf(broker, topic));
    if (last.time >= header_.time()) return RemoveOlder(broker, topic, last.time, go_on);
    Message message = header_;
    absl::Status sent = broker.Send(Stream::kDrops, topic, Serialize(message), last.sequence);
    if (sent.ok()) return RemoveOlder(broker, topic, header_.time(), go_on);
    if (!absl::IsAborted(sent)) return sent;
  }
  return absl::CancelledError();
}

}  // namespace draftd::fleet
