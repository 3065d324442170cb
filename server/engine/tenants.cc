#include "server/engine/tenants.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/engine/draft_options.h"

namespace draftd {

absl::StatusOr<std::string> Caller::TenantFor(const std::string& asked) const {
  DRAFTD_RETURN_IF_ERROR(CheckRange("the length of tenant", std::ssize(asked), 0, kMaxNameBytes));
  if (acts_for_all() || std::ranges::count(tenants, asked) > 0) return asked;
  if (asked.empty()) return tenants.front();
  return absl::PermissionDeniedError(absl::StrCat("this credential may not act for tenant \"",
                                                  absl::Utf8SafeCHexEscape(asked), "\""));
}

absl::StatusOr<MemoryBudget*> TenantBudgets::Of(const std::string& tenant) {
  if (tenant_bytes_ == 0) return &whole_;
  const MutexLock lock(mutex_);
  if (budgets_.size() >= kMaxTenants && !budgets_.contains(tenant)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon has reached its limit of ", kMaxTenants, " tenants"));
  }
  return &budgets_.try_emplace(tenant, tenant_bytes_, &whole_, evict_).first->second;
}

}  // namespace draftd
