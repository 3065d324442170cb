#include "server/core/tenants.h"

#include <algorithm>

#include "base/status_macros.h"
#include "server/core/checks.h"

namespace draftd {

absl::StatusOr<std::string> Caller::TenantFor(const std::string& asked) const {
  DRAFTD_RETURN_IF_ERROR(CheckRange("the length of tenant", std::ssize(asked), 0, kMaxNameBytes));
  if (acts_for_all() || std::ranges::count(tenants, asked) > 0) return asked;
  if (asked.empty()) return tenants.front();
  return absl::PermissionDeniedError("this credential may not act for tenant " + Quoted(asked));
}

absl::StatusOr<MemoryBudget*> TenantBudgets::Of(const std::string& tenant) {
  if (tenant_bytes_ == 0) return &whole_;
  const MutexLock lock(mutex_);
  if (budgets_.size() >= kMaxTenants && !budgets_.contains(tenant)) {
    return LimitReached(kMaxTenants, "tenants");
  }
  return &budgets_.try_emplace(tenant, tenant_bytes_, &whole_, evict_).first->second;
}

}  // namespace draftd
