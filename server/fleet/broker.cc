#include "server/fleet/broker.h"

#include <nats/status.h>

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/catching.h"
#include "base/random_id.h"
#include "base/status_macros.h"
#include "proto/corpus_file/frames.h"

namespace draftd::fleet {
namespace {

using nlohmann::json;

const char* NameOf(Stream stream) {
  return std::array{"DRAFTD_LOADS", "DRAFTD_TEXT", "DRAFTD_DROPS"}[static_cast<size_t>(stream)];
}

std::string Subject(Stream stream, absl::string_view topic) {
  const char* const kind = std::array{"load", "text", "drop"}[static_cast<size_t>(stream)];
  return absl::StrCat("draftd.", kind, ".", topic);
}

// Where a stream repeats each message that it has stored.
std::string LiveSubject(absl::string_view subject) { return absl::StrCat("live.", subject); }

// NOT_FOUND for a stream, and UNIMPLEMENTED for replicas outside a cluster. A message that is not
// there gives an empty reply.
absl::StatusOr<json> Ask(const Nats& nats, const std::string& subject, absl::string_view body,
                         const Nats::Header& header = {}) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string text, nats.Request(subject, body, header));
  return Catching([&]() -> absl::StatusOr<json> {
    json reply = json::parse(text);
    if (!reply.contains("error")) return reply;
    const int number = reply["error"].value("err_code", 0);
    const std::string cause = absl::CHexEscape(reply["error"].value("description", ""));
    if (number == JSStreamNotFoundErr) return absl::NotFoundError(cause);
    if (number == JSNoMessageFoundErr || number == JSSequenceNotFoundErr ||
        cause == "no message found") {
      return json::object();
    }
    if (number == JSStreamReplicasNotSupportedErr) return absl::UnimplementedError(cause);
    if (number == JSStreamWrongLastSequenceErr) return absl::AbortedError(cause);
    if (cause == "maximum bytes exceeded") return absl::ResourceExhaustedError(cause);
    return absl::UnavailableError(cause);
  });
}

absl::StatusOr<json> Call(const Nats& nats, const char* call, Stream stream,
                          const json& body = json::object()) {
  return Ask(nats, absl::StrCat("$JS.API.", call, ".", NameOf(stream)), body.dump());
}

// The field that a JSON pointer names.
template <typename T>
absl::StatusOr<T> Field(const json& reply, const char* pointer, T otherwise = {}) {
  return Catching(
      [&]() -> absl::StatusOr<T> { return reply.value(json::json_pointer(pointer), otherwise); });
}

absl::StatusOr<Stored> GetMessage(const Nats& nats, Stream stream, const json& which) {
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Call(nats, "STREAM.MSG.GET", stream, which));
  Stored stored;
  DRAFTD_ASSIGN_OR_RETURN(stored.sequence, Field<uint64_t>(reply, "/message/seq"));
  DRAFTD_ASSIGN_OR_RETURN(const std::string data, Field<std::string>(reply, "/message/data"));
  absl::Base64Unescape(data, &stored.bytes);
  return stored;
}

absl::StatusOr<json> MakeStream(const Nats& nats, const Options& options, Stream stream) {
  const std::string subjects = Subject(stream, ">");
  json config = {{"name", NameOf(stream)},
                 {"description", absl::StrCat("Made by draftd, as ", absl::Hex(RandomId()))},
                 {"subjects", {subjects}},
                 {"storage", "file"},
                 {"num_replicas", options.replicas == 0 ? 3 : options.replicas},
                 {"republish", {{"src", subjects}, {"dest", LiveSubject(subjects)}}}};
  if (stream == Stream::kDrops) {
    config["max_msgs_per_subject"] = 1;
  } else {
    config["max_bytes"] = options.stream_bytes;
    config["discard"] = stream == Stream::kLoads ? "new" : "old";
  }
  absl::StatusOr<json> made = Call(nats, "STREAM.CREATE", stream, config);
  if (options.replicas != 0 || !absl::IsUnimplemented(made.status())) return made;
  config["num_replicas"] = 1;
  return Call(nats, "STREAM.CREATE", stream, config);
}

// Returns their ids. It makes a stream that is missing only if it is given options.
absl::StatusOr<PerStream<uint64_t>> FindStreams(const Nats& nats, const Options* options) {
  PerStream<uint64_t> ids;
  PerStream<bool> made;
  for (const Stream stream : {Stream::kDrops, Stream::kLoads, Stream::kText}) {
    absl::StatusOr<json> info = Call(nats, "STREAM.INFO", stream);
    const bool make = options != nullptr && absl::IsNotFound(info.status());
    if (make) info = MakeStream(nats, *options, stream);
    if (!info.ok()) {
      const bool no_room = make && absl::StrContains(info.status().message(), "insufficient");
      return absl::UnavailableError(absl::StrCat(
          "JetStream's stream ", NameOf(stream), ": ", info.status().message(),
          no_room ? ". Give the broker room for --broker-bytes twice, or lower that flag" : ""));
    }
    if (stream == Stream::kDrops) continue;
    DRAFTD_ASSIGN_OR_RETURN(const auto description,
                            Field<std::string>(*info, "/config/description"));
    ids[stream] = Checksum(description, 0);
    made[stream] = make;
  }
  if (made.loads && !made.text) {
    options->log(true,
                 "loads now go to the stream DRAFTD_LOADS, which earlier releases do not read. "
                 "Upgrade every daemon. Earlier loads still age out of the broker: to keep a "
                 "corpus there, export it, drop it and import it");
  }
  return ids;
}

// What the subject for a message's acknowledgement says of it.
struct Delivery {
  uint64_t stream_sequence;
  uint64_t consumer_sequence;
  uint64_t pending;
};

// The subject is $JS.ACK.stream.consumer.deliveries.stream_sequence.consumer_sequence.time.pending.
// Newer servers put a domain and an account before the stream, and may add parts at the end.
std::optional<Delivery> DeliveryOf(const std::string& subject) {
  const std::vector<absl::string_view> parts = absl::StrSplit(subject, '.');
  if (parts.size() != 9 && parts.size() < 11) return std::nullopt;
  const size_t at = parts.size() == 9 ? 5 : 7;
  Delivery delivery = {};
  const bool parsed = absl::SimpleAtoi(parts[at], &delivery.stream_sequence) &&
                      absl::SimpleAtoi(parts[at + 1], &delivery.consumer_sequence) &&
                      absl::SimpleAtoi(parts[at + 3], &delivery.pending);
  return parsed ? std::optional(delivery) : std::nullopt;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Broker>> Broker::Connect(
    const Options& options, const std::vector<std::string>& urls) {
  DRAFTD_ASSIGN_OR_RETURN(std::unique_ptr<Nats> nats, Nats::Connect(options, urls));
  DRAFTD_ASSIGN_OR_RETURN(const auto ids, FindStreams(*nats, &options));
  return std::shared_ptr<const Broker>(new Broker(std::move(nats), ids));
}

absl::Status Broker::Verify() const {
  DRAFTD_ASSIGN_OR_RETURN(const auto ids, FindStreams(*nats_, nullptr));
  return ids == stream_ids_ ? absl::OkStatus()
                            : absl::UnavailableError("its streams were made anew");
}

absl::Status Broker::Send(Stream stream, const std::string& topic, absl::string_view bytes,
                          std::optional<uint64_t> after) const {
  Nats::Header header;
  if (after) header = {"Nats-Expected-Last-Subject-Sequence", absl::StrCat(*after)};
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Ask(*nats_, Subject(stream, topic), bytes, header));
  return reply.contains("seq") ? absl::OkStatus() : absl::UnavailableError("no stream took it");
}

absl::Status Broker::Purge(Stream stream, const std::string& topic, uint64_t sequence) const {
  const json body = {{"filter", Subject(stream, topic)}, {"seq", sequence + 1}};
  return Call(*nats_, "STREAM.PURGE", stream, body).status();
}

absl::Status Broker::Remove(Stream stream, uint64_t sequence) const {
  const json body = {{"seq", sequence}, {"no_erase", true}};
  return Call(*nats_, "STREAM.MSG.DELETE", stream, body).status();
}

absl::StatusOr<Broker::Room> Broker::RoomForLoads() const {
  DRAFTD_ASSIGN_OR_RETURN(const json info, Call(*nats_, "STREAM.INFO", Stream::kLoads));
  DRAFTD_ASSIGN_OR_RETURN(const auto limit, Field<int64_t>(info, "/config/max_bytes"));
  DRAFTD_ASSIGN_OR_RETURN(const auto used, Field<uint64_t>(info, "/state/bytes"));
  return Room{.used = used, .total = static_cast<uint64_t>(limit > 0 ? limit : INT64_MAX)};
}

absl::StatusOr<Stored> Broker::Last(Stream stream, const std::string& topic) const {
  const std::string subject = Subject(stream, topic);
  DRAFTD_ASSIGN_OR_RETURN(Stored last, GetMessage(*nats_, stream, {{"last_by_subj", subject}}));
  if (last.sequence != 0 || stream == Stream::kDrops) return last;
  // NATS 2.9 finds none once a topic's last message has been removed, though others are left.
  for (uint64_t stride = 1; stride > 0;) {
    const json body = {{"seq", last.sequence + stride}, {"next_by_subj", subject}};
    DRAFTD_ASSIGN_OR_RETURN(Stored next, GetMessage(*nats_, stream, body));
    stride = next.sequence == 0 ? stride / 2 : stride * 2;
    if (next.sequence != 0) last = std::move(next);
  }
  return last;
}

absl::StatusOr<Nats::Subscription> Broker::Listen(const std::string& topic,
                                                  std::function<void(Arrival)> handler) const {
  const auto pass_on = [topic, handler = std::move(handler)](NatsMessage message) {
    Arrival arrival;
    arrival.bytes = std::move(message.data);
    arrival.topic = topic;
    for (const Stream stream : {Stream::kLoads, Stream::kDrops}) {
      if (message.subject == LiveSubject(Subject(stream, topic))) arrival.stream = stream;
    }
    if (absl::SimpleAtoi(message.sequence, &arrival.sequence) &&
        absl::SimpleAtoi(message.last_sequence, &arrival.previous)) {
      handler(std::move(arrival));
    }
  };
  return nats_->Subscribe(LiveSubject("draftd.*." + topic), pass_on);
}

absl::StatusOr<Broker::Reader> Broker::StartReading(Stream stream, const std::string& topic,
                                                    uint64_t after) const {
  constexpr std::chrono::nanoseconds kIdleTime = std::chrono::seconds(10);
  const json body = {{"stream_name", NameOf(stream)},
                     {"config",
                      {{"filter_subject", Subject(stream, topic)},
                       {"deliver_policy", "by_start_sequence"},
                       {"opt_start_seq", after + 1},
                       {"ack_policy", "none"},
                       {"inactive_threshold", kIdleTime.count()},
                       {"num_replicas", 1},
                       {"mem_storage", true}}}};
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Call(*nats_, "CONSUMER.CREATE", stream, body));
  DRAFTD_ASSIGN_OR_RETURN(std::string name, Field<std::string>(reply, "/name"));
  return Reader{stream, std::move(name)};
}

absl::StatusOr<std::vector<Stored>> Broker::Read(Reader& reader) const {
  constexpr size_t kMessages = 1024;
  constexpr size_t kBytes = 8 << 20;
  // A consumer goes on counting purged messages as pending. Even with no_wait, the server would
  // hold the request back for those until the client's own time ran out.
  constexpr std::chrono::nanoseconds kExpiry = std::chrono::milliseconds(500);
  const json body = {
      {"batch", kMessages}, {"max_bytes", kBytes}, {"no_wait", true}, {"expires", kExpiry.count()}};
  std::vector<Stored> read;
  const char* fault = nullptr;
  const auto take = [&](NatsMessage message) {
    if (!message.status.empty()) {
      reader.at_end = read.empty();
      return false;
    }
    const std::optional<Delivery> delivery = DeliveryOf(message.reply_to);
    if (!delivery || delivery->consumer_sequence != ++reader.delivered) {
      fault = delivery ? "a consumer left out a message" : "a reply subject has an unknown form";
      return false;
    }
    read.push_back({delivery->stream_sequence, std::move(message.data)});
    reader.at_end = delivery->pending == 0;
    return !reader.at_end && read.size() < kMessages;
  };
  DRAFTD_RETURN_IF_ERROR(nats_->RequestMany(
      absl::StrCat("$JS.API.CONSUMER.MSG.NEXT.", NameOf(reader.stream), ".", reader.consumer),
      body.dump(), take));
  if (fault != nullptr) return absl::UnavailableError(fault);
  return read;
}

}  // namespace draftd::fleet
