#include "server/step/client_table.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"

namespace draftd {

absl::StatusOr<std::shared_ptr<Client>> ClientTable::Find(absl::string_view id, bool create) {
  const MutexLock lock(mutex_);
  if (const auto found = leases_.find(id); found != leases_.end()) {
    found->second.renewed = clock_();
    return found->second.client;
  }
  if (!create) return absl::NotFoundError(absl::StrCat("client ", Quoted(id), " holds no lease"));
  if (std::ssize(leases_) >= resources_.limits.clients) {
    return LimitReached(resources_.limits.clients, "clients");
  }
  auto client = std::make_shared<Client>(resources_);
  leases_.emplace(id, Lease{client, clock_()});
  return client;
}

void ClientTable::Remove(absl::string_view id) {
  std::shared_ptr<Client> removed;  // Freed after the lock, which every step needs.
  const MutexLock lock(mutex_);
  if (auto node = leases_.extract(id)) removed = std::move(node.mapped().client);
}

size_t ClientTable::ExpireLeases() {
  std::vector<std::shared_ptr<Client>> expired;  // Freed after the lock, as above.
  const MutexLock lock(mutex_);
  const auto now = clock_();
  for (auto next = leases_.begin(); next != leases_.end();) {
    const auto current = next++;
    Lease& lease = current->second;
    if (lease.client.use_count() > 1) {
      lease.renewed = now;
    } else if (now - lease.renewed >= resources_.limits.lease) {
      expired.push_back(std::move(lease.client));
      leases_.erase(current);
    }
  }
  return expired.size();
}

std::vector<std::pair<std::string, std::shared_ptr<Client>>> ClientTable::List() const {
  std::vector<std::pair<std::string, std::shared_ptr<Client>>> clients;
  {
    const MutexLock lock(mutex_);
    for (const auto& [id, lease] : leases_) clients.emplace_back(id, lease.client);
  }
  std::ranges::sort(clients);
  return clients;
}

std::pair<size_t, size_t> ClientTable::Count() const {
  const MutexLock lock(mutex_);
  size_t requests = 0;
  for (const auto& [id, lease] : leases_) requests += lease.client->request_count();
  return {leases_.size(), requests};
}

}  // namespace draftd
