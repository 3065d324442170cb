// The table of clients. A client stays in it while it holds a lease, which each of its calls
// renews.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "server/step/client.h"

namespace draftd {

using Clock = std::function<std::chrono::steady_clock::time_point()>;

// Thread-safe. A client's requests are closed when it has left the table and no call holds it.
class ClientTable {
 public:
  ClientTable(Resources& resources, Clock clock)
      : resources_(resources), clock_(std::move(clock)) {}

  // Renews the lease. NOT_FOUND if there is no such client and `create` is false.
  absl::StatusOr<std::shared_ptr<Client>> Find(absl::string_view id, bool create = false);

  void Remove(absl::string_view id);
  // Removes the clients whose lease has run out, and returns how many. One that is inside a call,
  // however long, has its lease renewed instead.
  size_t ExpireLeases();

  // In order of id. Renews no lease.
  std::vector<std::pair<std::string, std::shared_ptr<Client>>> List() const;
  // The clients, and their requests.
  std::pair<size_t, size_t> Count() const;

 private:
  struct Lease {
    std::shared_ptr<Client> client;
    std::chrono::steady_clock::time_point renewed;
  };

  Resources& resources_;
  const Clock clock_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, Lease> leases_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
