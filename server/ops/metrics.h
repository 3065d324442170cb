// The daemon's Prometheus metrics. docs/monitoring.md lists them.
#pragma once

#include <memory>
#include <string>

#include "server/coordinator/coordinator.h"
#include "server/fleet/fleet.h"

namespace draftd::ops {

// What is sampled, and not counted.
struct Levels {
  Usage usage;
  size_t memory_limit_bytes;
  int64_t calls;
  int64_t lanes;
  bool serving;
  const fleet::Fleet* fleet = nullptr;  // Null without a broker.
};

// No label holds anything that a caller chose, so the number of series is bounded. Thread-safe.
class Metrics : public Observer {
 public:
  // Serves /metrics on HOST:PORT until it is destroyed; or nowhere, if that is empty.
  static absl::StatusOr<std::unique_ptr<Metrics>> Start(const std::string& listen);

  // With the real port. Empty if there is none.
  virtual std::string address() const = 0;

  virtual void OnFailedCall(const absl::Status& status) = 0;
  virtual void OnSnapshotError() = 0;
  virtual void Set(const Levels& levels) = 0;
};

}  // namespace draftd::ops
