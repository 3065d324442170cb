#include "server/transport/lane/step_channel.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "proto/parsing/part_limit.h"
#include "server/transport/polling.h"

namespace draftd::transport {
namespace {

// With no core to spare, a lane still polls this long, for a client whose next step comes at once.
constexpr std::chrono::microseconds kBriefPoll(100);

// Each part takes two bytes, so those of a message from a lane need not be counted.
static_assert(lane::kCapacity <= 2 * kMaxMessageParts);

}  // namespace

bool StepChannel::Read(v1::StepRequest& request) {
  if (drafted_ && expected_rows_ > 0) coordinator_.ExpectStep(std::exchange(expected_rows_, 0), {});
  const lane::Event event = lane_ ? AwaitMessage() : lane::Event::kOnStream;
  came_on_lane_ = event == lane::Event::kMessage;
  if (!came_on_lane_) return event == lane::Event::kOnStream && call_.Read(request);
  if (bytes_.size() > max_message_bytes_) {
    status_ = absl::ResourceExhaustedError(absl::StrCat(
        "a message of ", bytes_.size(), " bytes is past the limit of ", max_message_bytes_));
  } else if (!request.ParseFromString(bytes_)) {
    status_ = absl::InvalidArgumentError("the message is not a StepRequest");
  }
  if (status_.ok()) return true;
  // The call ends with that status, which is where the client will look for the reply.
  lane_->end.SayOnStream();
  return false;
}

lane::Event StepChannel::AwaitMessage() {
  while (!lanes_.stopped()) {
    Slots::Hold place = polling_.Take(1);
    const auto began = lane::Clock::now();
    const auto until = began + (place ? kPollingTime : brief_poll_.Allow(kBriefPoll));
    lane::Event event = lane_->end.Receive(bytes_, until, until, lanes_.stop_descriptor());
    if (event == lane::Event::kNone) {
      place = nullptr;
      event =
          lane_->end.Receive(bytes_, {}, lane::Clock::time_point::max(), lanes_.stop_descriptor());
      if (event == lane::Event::kNotice) place = polling_.Take(1);
    }
    if (event == lane::Event::kMessage) {
      brief_poll_.NoteMessage(lane::Clock::now() - std::max(began, lane_->end.written_at()));
    }
    if (event != lane::Event::kNotice) return event;
    if (place) coordinator_.ExpectStep(expected_rows_ = rows_, kPollingTime);
  }
  return lane::Event::kClosed;
}

bool StepChannel::Write(const v1::StepRequest& request, v1::StepReply& reply) {
  drafted_ = !request.drafts().ids().empty();
  if (drafted_) rows_ = request.drafts().ids_size();
  reply.clear_lane();
  if (request.lane() == v1::LANE_REQUEST_NONE) {
    offer_ = nullptr;
  } else if (const absl::Status status = Negotiate(request.lane(), *reply.mutable_lane());
             !status.ok()) {
    reply.mutable_lane()->set_refusal(std::string(status.message()));
  }
  if (!came_on_lane_) return call_.Write(reply);
  if (reply.SerializeToString(&bytes_) && bytes_.size() <= lane::kCapacity) {
    lane_->end.Send(bytes_);
    return true;
  }
  bytes_ = std::string();
  lane_->end.SayOnStream();
  return call_.Write(reply);
}

absl::Status StepChannel::Negotiate(v1::LaneRequest asked, v1::LaneReply& answer) {
  const std::unique_ptr<LaneOffer> offer = std::move(offer_);
  if (lane_) return absl::AlreadyExistsError("this call has a lane already");
  if (asked == v1::LANE_REQUEST_OFFER) {
    DRAFTD_ASSIGN_OR_RETURN(offer_, lanes_.Offer());
    offer_->ToWire(answer);
    return absl::OkStatus();
  }
  if (asked != v1::LANE_REQUEST_TAKE || !offer) {
    return absl::FailedPreconditionError("the reply before this one offered no lane");
  }
  DRAFTD_ASSIGN_OR_RETURN(lane_, lanes_.Grant(*offer));
  answer.set_granted(true);
  return absl::OkStatus();
}

}  // namespace draftd::transport
