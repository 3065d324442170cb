// A transport that moves from gRPC to a lane, where the daemon is on this host and grants one.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/polling_gate.h"
#include "client/core/transport.h"
#include "proto/lane/lane.h"

namespace draftd::client {

// `choice` is a value of DRAFTD_TRANSPORT. With "grpc" this is `stream` itself. With "auto", or
// none, it asks for a lane. With "lane" it also fails if it gets none; and with any other it always
// fails. `address` is the daemon's, as `stream` has it.
std::unique_ptr<core::Transport> ChooseTransport(std::string_view choice, std::string_view address,
                                                 std::unique_ptr<core::Transport> stream);

// The first two steps of each stream also ask for the lane and take it, so that costs no round trip
// of its own. The stream stays open beside the lane, for messages that are too large.
class LaneTransport final : public core::Transport {
 public:
  LaneTransport(std::unique_ptr<core::Transport> stream, std::string_view address, bool required);

  void Send(std::string_view step) override;
  core::Arrival Receive(std::string& reply, core::Deadline deadline) override;
  void Close() override;

  void ExpectStep() override;
  bool negotiating() const override { return stage_ != Stage::kSettled; }
  bool on_lane() const override { return lane_.has_value(); }
  std::string route() const override;

 private:
  // The first two are the values of LaneRequest that the next step sets.
  enum class Stage : uint8_t { kOffer = 1, kTake = 2, kSettled };

  core::Arrival ReceiveOnLane(std::string& reply, core::Deadline deadline);
  core::Error Negotiate(std::string_view reply);
  bool PresentTicket(const std::string& name, std::string_view ticket);
  core::Error DoWithout(const std::string& reason);

  const std::unique_ptr<core::Transport> stream_;
  std::string socket_path_;  // The daemon's, if its address is one.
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

}  // namespace draftd::client
