#include "client/transport/lane_transport.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "client/core/fields.h"
#include "client/core/too_old.h"
#include "client/core/wire.h"
#include "client/transport/failing_transport.h"

namespace draftd::client {
namespace {

using core::Arrival;
using core::Code;

// Most replies come within this time of their step, and waking up for one would double the wait.
constexpr std::chrono::milliseconds kPollingTime(1);

struct LaneReply {
  explicit LaneReply(std::string_view step_reply) {
    using Fields = core::field::LaneReply;
    for (core::WireReader outer(step_reply); outer.Next();) {
      if (outer.field() != core::field::StepReply::kLane) continue;
      for (core::WireReader in(outer.bytes()); in.Next();) {
        if (in.field() == Fields::kName) name = in.bytes();
        if (in.field() == Fields::kTicket) ticket = in.bytes();
        if (in.field() == Fields::kGranted) granted = in.number() != 0;
        if (in.field() == Fields::kRefusal) refusal = in.bytes();
      }
    }
  }

  std::string name;
  std::string_view ticket;
  bool granted = false;
  std::string refusal;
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

LaneTransport::LaneTransport(std::unique_ptr<core::Transport> stream, std::string_view address,
                             bool required)
    : stream_(std::move(stream)), required_(required) {
  constexpr std::string_view kScheme = "unix:";
  if (address.starts_with(kScheme)) socket_path_ = address.substr(kScheme.size());
}

void LaneTransport::Send(std::string_view step) {
  sent_at_ = core::Clock::now();
  reply_on_lane_ = lane_ && step.size() <= lane::kCapacity;
  if (reply_on_lane_) return lane_->Send(step);
  if (lane_) lane_->SayOnStream();
  if (!negotiating()) return stream_->Send(step);
  std::string asking(step);
  core::WireWriter(asking).Number(core::field::StepRequest::kLane, static_cast<uint64_t>(stage_));
  stream_->Send(asking);
}

Arrival LaneTransport::Receive(std::string& reply, core::Deadline deadline) {
  if (reply_on_lane_) return ReceiveOnLane(reply, deadline);
  Arrival arrival = stream_->Receive(reply, deadline);
  if (!arrival.replied || !negotiating()) return arrival;
  core::Error error = Negotiate(reply);
  return error.ok() ? arrival : Arrival::Broken(std::move(error));
}

Arrival LaneTransport::ReceiveOnLane(std::string& reply, core::Deadline deadline) {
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

void LaneTransport::Close() {
  lane_.reset();
  socket_ = FileDescriptor();
  stream_->Close();
  reply_on_lane_ = false;
  stage_ = cannot_map_ && !required_ ? Stage::kSettled : Stage::kOffer;
}

void LaneTransport::ExpectStep() {
  if (lane_) lane_->Notify();
}

std::string LaneTransport::route() const {
  return lane_ ? "over a lane" : "over gRPC, because " + why_no_lane_;
}

core::Error LaneTransport::Negotiate(std::string_view reply) {
  const LaneReply answer(reply);
  if (answer.name.empty() && !answer.granted && answer.refusal.empty()) return core::TooOldError();
  if (std::exchange(stage_, Stage::kSettled) == Stage::kOffer) {
    if (answer.name.empty()) return DoWithout(answer.refusal);
    if (!PresentTicket(answer.name, answer.ticket)) {
      return DoWithout("the daemon's socket for lanes cannot be reached from here");
    }
    stage_ = Stage::kTake;
    return {};
  }
  FileDescriptor socket = std::move(socket_);
  if (!answer.granted) return DoWithout(answer.refusal);
  lane_ = lane::End::ForClient(std::move(socket));
  if (lane_) return {};
  // The daemon waits on the lane now, so this stream is of no more use.
  cannot_map_ = true;
  why_no_lane_ = "a lane's memory cannot be mapped: " + std::generic_category().message(errno);
  return {Code::kUnavailable, why_no_lane_};
}

bool LaneTransport::PresentTicket(const std::string& name, std::string_view ticket) {
  // A daemon must not be able to make this process write to just any local socket.
  if (!name.starts_with(lane::kNamePrefix) || name.find('/') != std::string::npos) return false;
  socket_ = lane::Connect(lane::AbstractAddress(name));
  if (!socket_.valid() && !socket_path_.empty()) {
    socket_ = lane::Connect(lane::PathAddress(socket_path_, name));
  }
  return socket_.valid() &&
         send(socket_.get(), ticket.data(), ticket.size(), MSG_NOSIGNAL) == std::ssize(ticket);
}

core::Error LaneTransport::DoWithout(const std::string& reason) {
  why_no_lane_ = reason;
  if (!required_) return {};
  return {Code::kFailedPrecondition,
          "DRAFTD_TRANSPORT is lane, but there is no lane, because " + why_no_lane_};
}

}  // namespace draftd::client
