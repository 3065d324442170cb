// Work that waits for a few threads, which its tenants share by the time that their work takes.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <string>

namespace draftd::grammar {

// A tenant's items are served in order, one at a time, so it never holds more than one thread. The
// tenant that has had the least time goes next. Not thread-safe.
template <typename Item>
class FairQueue {
 public:
  void Add(const std::string& tenant, std::shared_ptr<Item> item) {
    // Being away earns a tenant no time. It goes after those that are level with it.
    tenants_.try_emplace(tenant, Tenant{.served = last_served_ + std::chrono::nanoseconds(1)})
        .first->second.waiting.push_back(std::move(item));
  }

  // Null if no tenant can be served. Otherwise Finish must follow.
  std::shared_ptr<Item> Take() {
    Tenant* next = nullptr;
    for (auto& [name, tenant] : tenants_) {
      if (tenant.busy || tenant.waiting.empty()) continue;
      if (next == nullptr || tenant.served < next->served) next = &tenant;
    }
    if (next == nullptr) return nullptr;
    next->busy = true;
    last_served_ = std::max(last_served_, next->served);
    std::shared_ptr<Item> item = std::move(next->waiting.front());
    next->waiting.pop_front();
    return item;
  }

  void Finish(const std::string& tenant, std::chrono::nanoseconds time) {
    const auto found = tenants_.find(tenant);
    found->second.busy = false;
    found->second.served += time;
    if (found->second.waiting.empty()) tenants_.erase(found);
  }

  // False if it was not waiting.
  bool Remove(const std::string& tenant, const std::shared_ptr<Item>& item) {
    const auto found = tenants_.find(tenant);
    if (found == tenants_.end() || std::erase(found->second.waiting, item) == 0) return false;
    if (found->second.waiting.empty() && !found->second.busy) tenants_.erase(found);
    return true;
  }

  size_t waiting(const std::string& tenant) const {
    const auto found = tenants_.find(tenant);
    return found == tenants_.end() ? 0 : found->second.waiting.size();
  }

 private:
  struct Tenant {
    std::deque<std::shared_ptr<Item>> waiting;
    std::chrono::nanoseconds served;
    bool busy = false;
  };

  std::map<std::string, Tenant> tenants_;
  std::chrono::nanoseconds last_served_{};  // What the tenant that was taken last had had by then.
};

}  // namespace draftd::grammar
