#include "server/fleet/broker.h"

#include <nats/status.h>

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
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
  return stream == Stream::kText ? "DRAFTD_TEXT" : "DRAFTD_DROPS";
}

std::string Subject(Stream stream, absl::string_view topic) {
  return absl::StrCat(stream == Stream::kText ? "draftd.text." : "draftd.drop.", topic);
}

// Where a stream repeats each message that it has stored.
std::string LiveSubject(absl::string_view subject) { return absl::StrCat("live.", subject); }

// NOT_FOUND for a stream or a message, and UNIMPLEMENTED for replicas outside a cluster.
absl::StatusOr<json> Ask(const Nats& nats, const std::string& subject, absl::string_view body) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string text, nats.Request(subject, body));
  return Catching([&]() -> absl::StatusOr<json> {
    json reply = json::parse(text);
    if (!reply.contains("error")) return reply;
    const int number = reply["error"].value("err_code", 0);
    const std::string cause = absl::CHexEscape(reply["error"].value("description", ""));
    if (number == JSStreamNotFoundErr) return absl::NotFoundError(cause);
    if (number == JSNoMessageFoundErr) return json::object();
    if (number == JSStreamReplicasNotSupportedErr) return absl::UnimplementedError(cause);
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

absl::StatusOr<json> MakeStream(const Nats& nats, const Options& options, Stream stream) {
  const std::string subjects = Subject(stream, ">");
  json config = {{"name", NameOf(stream)},
                 {"description", absl::StrCat("Made by draftd, as ", absl::Hex(RandomId()))},
                 {"subjects", {subjects}},
                 {"storage", "file"},
                 {"num_replicas", options.replicas == 0 ? 3 : options.replicas},
                 {"republish", {{"src", subjects}, {"dest", LiveSubject(subjects)}}}};
  if (stream == Stream::kText) {
    config["max_bytes"] = options.stream_bytes;
  } else {
    config["max_msgs_per_subject"] = 1;
  }
  absl::StatusOr<json> made = Call(nats, "STREAM.CREATE", stream, config);
  if (options.replicas != 0 || !absl::IsUnimplemented(made.status())) return made;
  config["num_replicas"] = 1;
  return Call(nats, "STREAM.CREATE", stream, config);
}

// Returns the text stream's id. It makes a stream that is missing only if it is given options.
absl::StatusOr<uint64_t> FindStreams(const Nats& nats, const Options* options) {
  std::string description;
  for (const Stream stream : {Stream::kDrops, Stream::kText}) {
    absl::StatusOr<json> info = Call(nats, "STREAM.INFO", stream);
    if (options != nullptr && absl::IsNotFound(info.status())) {
      info = MakeStream(nats, *options, stream);
    }
    if (!info.ok()) {
      return absl::UnavailableError(
          absl::StrCat("JetStream's stream ", NameOf(stream), ": ", info.status().message()));
    }
    DRAFTD_ASSIGN_OR_RETURN(description, Field<std::string>(*info, "/config/description"));
  }
  return Checksum(description, 0);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Broker>> Broker::Connect(
    const Options& options, const std::vector<std::string>& urls) {
  DRAFTD_ASSIGN_OR_RETURN(std::unique_ptr<Nats> nats, Nats::Connect(options, urls));
  DRAFTD_ASSIGN_OR_RETURN(const uint64_t id, FindStreams(*nats, &options));
  return std::shared_ptr<const Broker>(new Broker(std::move(nats), id));
}

absl::Status Broker::Verify() const {
  DRAFTD_ASSIGN_OR_RETURN(const uint64_t id, FindStreams(*nats_, nullptr));
  return id == stream_id_ ? absl::OkStatus() : absl::UnavailableError("its streams were made anew");
}

absl::Status Broker::Send(Stream stream, const std::string& topic, absl::string_view bytes) const {
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Ask(*nats_, Subject(stream, topic), bytes));
  return reply.contains("seq") ? absl::OkStatus() : absl::UnavailableError("no stream took it");
}

absl::Status Broker::Purge(const std::string& topic, uint64_t sequence) const {
  const json body = {{"filter", Subject(Stream::kText, topic)}, {"seq", sequence + 1}};
  return Call(*nats_, "STREAM.PURGE", Stream::kText, body).status();
}

absl::StatusOr<Stored> Broker::Last(Stream stream, const std::string& topic) const {
  const json body = {{"last_by_subj", Subject(stream, topic)}};
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Call(*nats_, "STREAM.MSG.GET", stream, body));
  Stored last;
  DRAFTD_ASSIGN_OR_RETURN(last.sequence, Field<uint64_t>(reply, "/message/seq"));
  DRAFTD_ASSIGN_OR_RETURN(const std::string data, Field<std::string>(reply, "/message/data"));
  absl::Base64Unescape(data, &last.bytes);
  return last;
}

absl::StatusOr<Nats::Subscription> Broker::Listen(const std::string& topic,
                                                  std::function<void(Arrival)> handler) const {
  const auto pass_on = [topic, handler = std::move(handler)](NatsMessage message) {
    Arrival arrival;
    arrival.bytes = std::move(message.data);
    arrival.topic = topic;
    if (message.subject == LiveSubject(Subject(Stream::kDrops, topic))) {
      arrival.stream = Stream::kDrops;
    }
    if (absl::SimpleAtoi(message.sequence, &arrival.sequence) &&
        absl::SimpleAtoi(message.last_sequence, &arrival.previous)) {
      handler(std::move(arrival));
    }
  };
  return nats_->Subscribe(LiveSubject("draftd.*." + topic), pass_on);
}

absl::StatusOr<Broker::Reader> Broker::StartReading(const std::string& topic,
                                                    uint64_t after) const {
  constexpr std::chrono::nanoseconds kIdleTime = std::chrono::seconds(10);
  const json body = {{"stream_name", NameOf(Stream::kText)},
                     {"config",
                      {{"filter_subject", Subject(Stream::kText, topic)},
                       {"deliver_policy", "by_start_sequence"},
                       {"opt_start_seq", after + 1},
                       {"ack_policy", "none"},
                       {"inactive_threshold", kIdleTime.count()},
                       {"num_replicas", 1},
                       {"mem_storage", true}}}};
  DRAFTD_ASSIGN_OR_RETURN(const json reply, Call(*nats_, "CONSUMER.CREATE", Stream::kText, body));
  DRAFTD_ASSIGN_OR_RETURN(std::string name, Field<std::string>(reply, "/name"));
  return Reader{std::move(name)};
}

absl::StatusOr<std::vector<Stored>> Broker::Read(Reader& reader) const {
  constexpr size_t kMessages = 1024;
  constexpr size_t kBytes = 8 << 20;
  const json body = {{"batch", kMessages}, {"max_bytes", kBytes}, {"no_wait", true}};
  std::vector<Stored> read;
  bool in_order = true;
  const auto take = [&](NatsMessage message) {
    if (!message.status.empty()) {
      reader.at_end = read.empty();
      return false;
    }
    // $JS.ACK.stream.consumer.deliveries.stream_sequence.consumer_sequence.time.pending
    const std::vector<absl::string_view> parts = absl::StrSplit(message.reply_to, '.');
    Stored next = {.bytes = std::move(message.data)};
    in_order = parts.size() == 9 && absl::SimpleAtoi(parts[5], &next.sequence) &&
               parts[6] == absl::StrCat(++reader.delivered);
    if (!in_order) return false;
    read.push_back(std::move(next));
    reader.at_end = parts[8] == "0";
    return !reader.at_end && read.size() < kMessages;
  };
  DRAFTD_RETURN_IF_ERROR(nats_->RequestMany(
      absl::StrCat("$JS.API.CONSUMER.MSG.NEXT.", NameOf(Stream::kText), ".", reader.consumer),
      body.dump(), take));
  if (!in_order) return absl::UnavailableError("a consumer left out a message");
  return read;
}

}  // namespace draftd::fleet
