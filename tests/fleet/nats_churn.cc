// Starts and ends many subscriptions to the subject "busy" of the broker that its argument names.
#include <iostream>
#include <thread>

#include "base/status_macros.h"
#include "server/fleet/nats.h"

namespace draftd::fleet {
namespace {

absl::Status Churn(const std::string& url) {
  const Options options = {.urls = {url}};
  DRAFTD_ASSIGN_OR_RETURN(const auto nats, Nats::Connect(options, options.urls));
  for (int round = 0; round < 10'000; ++round) {
    DRAFTD_ASSIGN_OR_RETURN(const auto subscription,
                            nats->Subscribe("busy", [](const NatsMessage&) {}));
    std::this_thread::sleep_for(std::chrono::microseconds(50 + round % 400));
    // A late answer does no harm.
    if (round % 100 == 0) nats->Request("$JS.API.INFO", "").IgnoreError();
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace draftd::fleet

int main(int /*argc*/, char** argv) {
  const absl::Status status = draftd::fleet::Churn(argv[1]);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
