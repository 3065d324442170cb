#include "client/transport/lane_transport.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "base/polling_gate.h"
#include "base/unix_socket.h"
#include "client/core/fields.h"
#include "client/core/too_old.h"
#include "client/core/wire.h"
#include "client/transport/failing_transport.h"
#include "proto/lane/lane.h"

namespace draftd::client {
namespace {

using core::Arrival;
using core::Code;

// Most replies come within this time of their step, and waking up for one would double the wait.
constexpr std::chrono::milliseconds kPollingTime(1);

// The first two steps of each stream also ask for the lane and take it, so that costs no round trip
// of its own. The stream stays open beside the lane, for messages that are too large.
class LaneTransport final : public core::Transport {
 public:
  LaneTransport(std::unique_ptr<core::Transport> stream, std::string_view address, bool required)
      : stream_(std::move(stream)), socket_path_(SocketPathOf(address)), required_(required) {}

  void Send(std::string_view step) override {
    sent_at_ = core::Clock::now();
    reply_on_lane_ = lane_ && step.size() <= lane::kCapacity;
    if (reply_on_lane_) return lane_->Send(step);
    if (lane_) lane_->SayOnStream();
    if (!negotiating()) return stream_->Send(step);
    std::string asking(step);
    core::WireWriter(asking).Number(core::field::StepRequest::kLane, static_cast<uint64_t>(stage_));
    stream_->Send(asking);
  }

  Arrival Receive(std::string& reply, core::Deadline deadline) override {
    if (reply_on_lane_) return ReceiveOnLane(reply, deadline);
    Arrival arrival = stream_->Receive(reply, deadline);
    if (!arrival.replied || !negotiating()) return arrival;
    core::Error error = Negotiate(reply);
    return error.ok() ? arrival : Arrival::Broken(std::move(error));
  }

  void Close() override {
    lane_.reset();
    socket_ = FileDescriptor();
    stream_->Close();
    reply_on_lane_ = false;
    stage_ = cannot_map_ && !required_ ? Stage::kSettled : Stage::kOffer;
  }

  void ExpectStep() override {
    if (lane_) lane_->Notify();
  }

  bool negotiating() const override { return stage_ != Stage::kSettled; }
  bool on_lane() const override { return lane_.has_value(); }
  std::string route() const override {
    return lane_ ? "over a lane" : "over gRPC, because " + why_no_lane_;
  }

 private:
  // The first two are the values of LaneRequest that the next step sets.
  enum class Stage : uint8_t { kOffer = 1, kTake = 2, kSettled };

  Arrival ReceiveOnLane(std::string& reply, core::Deadline deadline) {
    const auto began = core::Clock::now();
    switch (lane_->Receive(reply, sent_at_ + polling_.Allow(kPollingTime), deadline)) {
      case lane::Event::kNone:
        return {};
      case lane::Event::kMessage: {
        const auto now = core::Clock::now();
        const auto written = std::clamp(lane_->written_at(), sent_at_, now);
        polling_.NoteMessage(now - std::max(began, written));
        return Arrival::Reply(written);
      }
      case lane::Event::kOnStream:
        reply_on_lane_ = false;
        return stream_->Receive(reply, deadline);
      default:
        return Arrival::Broken({Code::kUnavailable, "the daemon closed the lane"});
    }
  }

  core::Error Negotiate(std::string_view reply) {
    using Fields = core::field::LaneReply;
    const std::string_view answer = core::FieldIn(reply, core::field::StepReply::kLane).bytes();
    const std::string name(core::FieldIn(answer, Fields::kName).bytes());
    const std::string_view refusal = core::FieldIn(answer, Fields::kRefusal).bytes();
    const bool granted = core::FieldIn(answer, Fields::kGranted).number() != 0;
    if (name.empty() && !granted && refusal.empty()) return core::TooOldError();
    if (std::exchange(stage_, Stage::kSettled) == Stage::kOffer) {
      if (name.empty()) return DoWithout(refusal);
      if (!PresentTicket(name, core::FieldIn(answer, Fields::kTicket).bytes())) {
        return DoWithout("the daemon's socket for lanes cannot be reached from here");
      }
      stage_ = Stage::kTake;
      return {};
    }
    FileDescriptor socket = std::move(socket_);
    if (!granted) return DoWithout(refusal);
    lane_ = lane::End::ForClient(std::move(socket));
    if (lane_) return {};
    // The daemon waits on the lane now, so this stream is of no more use.
    cannot_map_ = true;
    why_no_lane_ = "a lane's memory cannot be mapped: " + std::generic_category().message(errno);
    return {Code::kUnavailable, why_no_lane_};
  }

  bool PresentTicket(const std::string& name, std::string_view ticket) {
    // A daemon must not be able to make this process write to just any local socket.
    if (!name.starts_with(lane::kNamePrefix) || name.find('/') != std::string::npos) return false;
    socket_ = ConnectToDaemon(lane::AbstractAddress(name), name);
    if (!socket_.valid() && !socket_path_.empty()) {
      socket_ = ConnectToDaemon(lane::PathAddress(socket_path_, name), name);
    }
    return socket_.valid() &&
           send(socket_.get(), ticket.data(), ticket.size(), MSG_NOSIGNAL) == std::ssize(ticket);
  }

  // Where the daemon is in another namespace, a stranger can take the offer's name in this one, and
  // would pass the ticket on. There the daemon's user may have another number too, which its socket
  // shows.
  FileDescriptor ConnectToDaemon(const std::string& address, const std::string& name) const {
    FileDescriptor socket = ConnectUnix(address);
    const std::optional<ucred> peer = PeerOf(socket);
    struct stat file = {};
    const bool trusted =
        peer && (peer->uid == geteuid() || name.ends_with(lane::NameSuffix(peer->uid)) ||
                 (stat(socket_path_.c_str(), &file) == 0 && peer->uid == file.st_uid));
    return trusted ? std::move(socket) : FileDescriptor();
  }

  core::Error DoWithout(std::string_view reason) {
    why_no_lane_ = reason;
    if (!required_) return {};
    return {Code::kFailedPrecondition,
            "DRAFTD_TRANSPORT is lane, but there is no lane, because " + why_no_lane_};
  }

  const std::unique_ptr<core::Transport> stream_;
  const std::string socket_path_;  // The daemon's, if its address is one.
  const bool required_;
  Stage stage_ = Stage::kOffer;
  FileDescriptor socket_;  // Until the lane has it.
  std::optional<lane::End> lane_;
  bool cannot_map_ = false;  // A lane's memory, so asking for another is no use.
  std::string why_no_lane_;
  bool reply_on_lane_ = false;
  core::Clock::time_point sent_at_;
  PollingGate polling_;
};

}  // namespace

std::unique_ptr<core::Transport> ChooseTransport(std::string_view choice, std::string_view address,
                                                 std::unique_ptr<core::Transport> stream) {
  if (choice == "grpc") return stream;
  if (choice.empty() || choice == "auto" || choice == "lane") {
    return std::make_unique<LaneTransport>(std::move(stream), address, choice == "lane");
  }
  return std::make_unique<FailingTransport>(
      core::Error{Code::kInvalidArgument, "DRAFTD_TRANSPORT must be auto, grpc or lane"});
}

}  // namespace draftd::client
