// The daemon's command line.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "base/cores.h"
#include "server/coordinator/coordinator.h"
#include "server/fleet/options.h"
#include "server/ops/log.h"
#include "server/transport/grpc/server_options.h"

namespace draftd {

struct Flags {
  std::string device = "auto";
  std::string weights;         // A path; empty for the built-in ones.
  std::string state_dir;       // Empty for none.
  std::string metrics_listen;  // The same.
  ops::LogFormat log_format = ops::LogFormat::kText;
  int cpu_threads = std::clamp(UsableCores() / 2, 1, 8);
  std::chrono::seconds snapshot_interval{300};
  std::chrono::seconds stuck_batch{30};
  std::chrono::seconds shutdown{25};
  int parent = 0;  // The process id of a parent that it must not outlive; 0 for none.
  CoordinatorOptions coordinator;
  transport::ServerOptions server;
  fleet::Options fleet;
};

// Returns an exit code if the process should end now, having printed the help or the error.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags);

}  // namespace draftd
