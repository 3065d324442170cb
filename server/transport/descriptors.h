// Keeps some of the process's descriptors from its callers.
#pragma once

#include <sys/resource.h>

#include <algorithm>

namespace draftd::transport {

// Whether a new descriptor is one of the last that the limit allows. Snapshots, metrics, the broker
// and the grammar compiler need those, so no connection or lane may keep one. The kernel gives out
// the lowest free number, so all below it are in use.
inline bool IsReserved(int descriptor) {
  constexpr rlim_t kMostReserved = 128;
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlim_t reserved = std::min(kMostReserved, limit.rlim_cur / 4);
  return static_cast<rlim_t>(descriptor) >= limit.rlim_cur - reserved;
}

}  // namespace draftd::transport
