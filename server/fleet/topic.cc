#include "server/fleet/topic.h"

#include <map>
#include <vector>

#include "base/status_macros.h"

namespace draftd::fleet {
namespace {

using Parsed = absl::StatusOr<Message>;

// Gives `take` every message that the topic had at the start and still has, in order.
absl::Status ReadThrough(const Broker& broker, Stream stream, const std::string& topic, GoOn go_on,
                         absl::FunctionRef<void(const Stored&, const Parsed&)> take) {
  DRAFTD_ASSIGN_OR_RETURN(const Stored last, broker.Last(stream, topic));
  if (last.sequence == 0) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(Broker::Reader reader, broker.StartReading(stream, topic, 0));
  while (!reader.at_end) {
    if (!go_on()) return absl::CancelledError();
    DRAFTD_ASSIGN_OR_RETURN(const std::vector<Stored> read, broker.Read(reader));
    for (const Stored& stored : read) take(stored, ParseOnTopic(stored.bytes, topic));
    if (!read.empty() && read.back().sequence >= last.sequence) return absl::OkStatus();
  }
  return CheckEarlyEnd(broker, stream, topic, last.sequence);
}

absl::Status RemoveIf(const Broker& broker, Stream stream, const std::string& topic, GoOn go_on,
                      absl::FunctionRef<bool(const Parsed&)> goes) {
  // One call removes all that lie before the first message that stays.
  uint64_t leading = 0;
  bool any_stays = false;
  std::vector<uint64_t> others;
  const auto sort = [&](const Stored& stored, const Parsed& message) {
    if (!goes(message)) {
      any_stays = true;
    } else if (any_stays) {
      others.push_back(stored.sequence);
    } else {
      leading = stored.sequence;
    }
  };
  DRAFTD_RETURN_IF_ERROR(ReadThrough(broker, stream, topic, go_on, sort));
  if (leading != 0) DRAFTD_RETURN_IF_ERROR(broker.Purge(stream, topic, leading));
  for (const uint64_t sequence : others) {
    if (!go_on()) return absl::CancelledError();
    DRAFTD_RETURN_IF_ERROR(broker.Remove(stream, sequence));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LastDrop> LastDropOf(const Broker& broker, const std::string& topic) {
  DRAFTD_ASSIGN_OR_RETURN(const Stored last, broker.Last(Stream::kDrops, topic));
  const Parsed message = ParseOnTopic(last.bytes, topic);
  return LastDrop{last.sequence, message.ok() && message->drop() ? message->time() : 0};
}

absl::Status CheckEarlyEnd(const Broker& broker, Stream stream, const std::string& topic,
                           uint64_t last) {
  DRAFTD_ASSIGN_OR_RETURN(const Stored now, broker.Last(stream, topic));
  return now.sequence == last ? absl::UnavailableError("a consumer ended early") : absl::OkStatus();
}

absl::Status RemoveOlder(const Broker& broker, const std::string& topic, int64_t time, GoOn go_on) {
  const auto older = [&](const Parsed& message) { return !message.ok() || message->time() < time; };
  for (const Stream stream : kStreamsOfText) {
    DRAFTD_RETURN_IF_ERROR(RemoveIf(broker, stream, topic, go_on, older));
  }
  return absl::OkStatus();
}

absl::Status RemoveLoads(const Broker& broker, const std::string& topic,
                         const std::set<uint64_t>& writers, GoOn go_on) {
  return RemoveIf(broker, Stream::kLoads, topic, go_on, [&](const Parsed& message) {
    return message.ok() && writers.contains(message->writer());
  });
}

absl::StatusOr<LoadSurvey> SurveyLoads(const Broker& broker, const Message& load, size_t max_lines,
                                       GoOn go_on) {
  struct Found {
    uint64_t bytes = 0;
    uint64_t lines = 0;  // From the first on, with no gap.
    bool whole = false;
    bool may_expire = false;
  };
  std::map<uint64_t, Found> found;
  std::vector<uint64_t> whole;  // In the order in which a reader adds them.
  const auto note = [&](const Stored& stored, const Parsed& part) {
    if (!part.ok() || part->tokenizer_id() != load.tokenizer_id()) return;
    Found& one = found[part->writer()];
    one.bytes += stored.bytes.size();
    one.may_expire = part->may_expire();
    if (part->first_line() == one.lines) one.lines += LineCount(*part);
    if (one.lines == part->load_lines() && !std::exchange(one.whole, true)) {
      whole.push_back(part->writer());
    }
  };
  DRAFTD_RETURN_IF_ERROR(ReadThrough(broker, Stream::kLoads, TopicOf(load), go_on, note));
  LoadSurvey survey = {found[load.writer()].whole, {load.writer()}, found[load.writer()].bytes};
  uint64_t later_lines = load.may_expire() ? 0 : load.load_lines();
  for (auto writer = whole.rbegin(); writer != whole.rend(); ++writer) {
    const Found& one = found[*writer];
    if (later_lines >= max_lines && survey.needless.insert(*writer).second) {
      survey.needless_bytes += one.bytes;
    }
    if (!one.may_expire) later_lines += one.lines;
  }
  return survey;
}

}  // namespace draftd::fleet
