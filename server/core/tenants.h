// Who is calling, which tenants they may act for, and each tenant's share of the memory.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/status_macros.h"
#include "kernels/runtime/memory_budget.h"
#include "server/core/checks.h"
#include "server/core/limits.h"

namespace draftd {

struct Caller {
  // The tenant that a call which names `asked` acts for. PERMISSION_DENIED if it may not.
  absl::StatusOr<std::string> TenantFor(const std::string& asked) const {
    DRAFTD_RETURN_IF_ERROR(CheckRange("the length of tenant", std::ssize(asked), 0, kMaxNameBytes));
    if (acts_for_all() || std::ranges::count(tenants, asked) > 0) return asked;
    if (asked.empty()) return tenants.front();
    return absl::PermissionDeniedError("this credential may not act for tenant " + Quoted(asked));
  }
  bool acts_for_all() const { return tenants.empty(); }

  std::string name;  // Callers of different names never see each other's clients. It has no NUL.
  std::vector<std::string> tenants;
};

// The caller where there are no credentials.
inline const Caller kAnyone;

// Thread-safe.
class TenantBudgets {
 public:
  TenantBudgets(const Limits& limits, const MemoryBudget::Evict& evict)
      : tenant_bytes_(limits.tenant_memory_bytes),
        evict_(evict),
        whole_(limits.memory_bytes, nullptr, evict) {}

  // It lasts as long as this.
  absl::StatusOr<MemoryBudget*> Of(const std::string& tenant) {
    if (tenant_bytes_ == 0) return &whole_;
    const MutexLock lock(mutex_);
    if (budgets_.size() >= kMaxTenants && !budgets_.contains(tenant)) {
      return LimitReached(kMaxTenants, "tenants");
    }
    return &budgets_.try_emplace(tenant, tenant_bytes_, &whole_, evict_).first->second;
  }
  const MemoryBudget& whole() const { return whole_; }
  MemoryBudget& whole() { return whole_; }

 private:
  const size_t tenant_bytes_;
  const MemoryBudget::Evict evict_;
  MemoryBudget whole_;
  Mutex mutex_;
  std::map<std::string, MemoryBudget> budgets_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace draftd
