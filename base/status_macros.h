// Early returns for absl::Status and absl::StatusOr, which Abseil does not export.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define DRAFTD_RETURN_IF_ERROR(expression)                                             \
  do {                                                                                 \
    if (absl::Status draftd_status = (expression); !draftd_status.ok()) [[unlikely]] { \
      return draftd_status;                                                            \
    }                                                                                  \
  } while (false)

// Expands to several statements, so `target` may be a declaration.
#define DRAFTD_ASSIGN_OR_RETURN(target, expression) \
  DRAFTD_ASSIGN_VIA(DRAFTD_JOIN(draftd_result_, __LINE__), target, expression)

#define DRAFTD_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                         \
  if (!result.ok()) [[unlikely]] {                    \
    return result.status();                           \
  }                                                   \
  target = *std::move(result)

#define DRAFTD_JOIN(a, b) DRAFTD_JOIN_EXPANDED(a, b)
#define DRAFTD_JOIN_EXPANDED(a, b) a##b
