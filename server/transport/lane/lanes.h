// Gives lanes to the clients on this host that ask for one. proto/lane/lane.h says what a lane is.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "base/slots.h"
#include "draftd/v1/draftd.pb.h"
#include "proto/lane/lane.h"
#include "server/coordinator/coordinator.h"

namespace draftd::transport {

// The sockets on which one call's client can prove that it is on this host. Each offer has its own,
// under a random name, so that nobody can take that name first on another host.
class LaneOffer {
 public:
  LaneOffer(const LaneOffer&) = delete;
  LaneOffer& operator=(const LaneOffer&) = delete;
  ~LaneOffer();

  void ToWire(v1::LaneReply& wire) const;

 private:
  friend class Lanes;
  LaneOffer() = default;

  // The connection on which the ticket has come, if it has. It does not wait.
  FileDescriptor FindTicket() const;

  std::string name_;
  std::string ticket_;
  std::string path_;  // Empty if it has no socket in the file system.
  std::vector<FileDescriptor> listeners_;
};

// The daemon's end of a lane, and what it is charged to.
struct Lane {
  Slots::Hold place;
  MemoryBudget::Charge charge;
  lane::End end;
};

// Thread-safe. Must outlive its lanes.
class Lanes {
 public:
  struct Options {
    bool enabled;
    uint32_t socket_mode;  // Of the sockets on which lanes are offered.
  };

  // The coordinator must outlive this.
  Lanes(Coordinator& coordinator, const Options& options);

  // Call it once, before any offer, while holding the lock of the daemon's socket. `socket_path` is
  // that socket's, or empty if the daemon listens on TCP.
  absl::Status Start(const std::string& socket_path);
  // Closes every lane as soon as it has no step in progress.
  void Stop();

  // An error says why the client must stay on gRPC.
  absl::StatusOr<std::unique_ptr<LaneOffer>> Offer() const;
  absl::StatusOr<Lane> Grant(const LaneOffer& offer);

  int64_t count() const { return places_.used(); }
  bool stopped() const { return stopped_; }
  // Readable after Stop.
  int stop_descriptor() const { return stop_.get(); }

 private:
  Coordinator& coordinator_;
  const Options options_;
  Slots places_;
  std::string socket_path_;
  FileDescriptor stop_;
  std::atomic<bool> stopped_ = false;
};

}  // namespace draftd::transport
