// The steps of one StepStream call: they come over gRPC until the client has taken a lane.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/polling_gate.h"
#include "base/slots.h"
#include "draftd/v1/draftd.pb.h"
#include "server/service/call.h"
#include "server/transport/lane/lanes.h"

namespace draftd::transport {

// The call's own thread serves its lane, so a lane has that call's caller and its place among the
// calls, and a client that misuses one holds up nobody else. Not thread-safe.
class StepChannel {
 public:
  // `polling` holds the places of the calls that may keep a core busy. All must outlive this.
  StepChannel(service::Call& call, Lanes& lanes, Slots& polling, Coordinator& coordinator,
              size_t max_message_bytes)
      : call_(call),
        lanes_(lanes),
        polling_(polling),
        coordinator_(coordinator),
        max_message_bytes_(max_message_bytes) {}

  // Waits for the next step. False when there are no more.
  bool Read(v1::StepRequest& request);
  // Why Read refused a message from the lane, if it did.
  const absl::Status& status() const { return status_; }

  // Answers `request`, and adds what it asked about a lane. False if the client has gone.
  bool Write(const v1::StepRequest& request, v1::StepReply& reply);

 private:
  lane::Event AwaitMessage();
  absl::Status Negotiate(v1::LaneRequest asked, v1::LaneReply& answer);

  service::Call& call_;
  Lanes& lanes_;
  Slots& polling_;
  Coordinator& coordinator_;
  const size_t max_message_bytes_;
  std::unique_ptr<LaneOffer> offer_;  // From the last step.
  std::optional<Lane> lane_;
  bool came_on_lane_ = false;
  PollingGate brief_poll_;
  std::string bytes_;         // Of a message. Nothing is parsed where the client can change it.
  bool drafted_ = false;      // Whether the last step asked for drafts.
  size_t rows_ = 0;           // Of the last step that did.
  size_t expected_rows_ = 0;  // That threads have been kept awake for.
  absl::Status status_;
};

}  // namespace draftd::transport
