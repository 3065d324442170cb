#include "server/fleet/connector.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/catching.h"
#include "base/random_id.h"

namespace draftd::fleet {

Connector::Connector(const Options& options) : options_(options), urls_(options.urls) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  const MutexLock lock(mutex_);
  while (!tried_ && changed_.WaitUntil(mutex_, deadline)) {
  }
}

std::shared_ptr<const Broker> Connector::broker() const {
  const MutexLock lock(mutex_);
  return broker_.value_or(nullptr);
}

std::string Connector::problem() const {
  const MutexLock lock(mutex_);
  return std::string(broker_.status().message());
}

void Connector::Maintain() {
  const auto now = std::chrono::steady_clock::now();
  const std::shared_ptr<const Broker> current = broker();
  if (current && !current->nats().connected()) {
    next_call_ = now;
    return Set(absl::UnavailableError("the connection broke"));
  }
  if (now < next_call_) return;
  Set(Catching([&]() -> absl::StatusOr<std::shared_ptr<const Broker>> {
    if (!current) return Broker::Connect(options_, urls_);
    if (absl::Status status = current->Verify(); !status.ok()) return status;
    return current;
  }));
  const std::shared_ptr<const Broker> made = broker();
  // The random part keeps a fleet from returning all at once.
  next_call_ = std::chrono::steady_clock::now() +
               std::chrono::milliseconds(made ? 5000 : 100 + RandomId() % 400);
  for (std::string& url : made ? made->nats().DiscoveredUrls() : std::vector<std::string>()) {
    constexpr size_t kMostDiscovered = 16;
    if (std::ranges::count(urls_, url) > 0) continue;
    if (urls_.size() == options_.urls.size() + kMostDiscovered) {
      urls_.erase(urls_.end() - kMostDiscovered);
    }
    urls_.push_back(std::move(url));
  }
}

void Connector::Set(absl::StatusOr<std::shared_ptr<const Broker>> broker) {
  const absl::Status status = broker.status();
  {
    // The old connection is closed after the lock is let go.
    const MutexLock lock(mutex_);
    std::swap(broker_, broker);
    tried_ = true;
    changed_.NotifyAll();
  }
  if (status == broker.status()) return;
  options_.log(!status.ok(), status.ok()
                                 ? "connected to the broker"
                                 : absl::StrCat("serving without the broker: ", status.message()));
}

}  // namespace draftd::fleet
