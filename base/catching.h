// Turns an exception into a status, at the places where one would otherwise strand other threads.
#pragma once

#include <exception>
#include <new>
#include <system_error>
#include <type_traits>

#include "absl/status/status.h"

namespace draftd {

// Returns the Status or StatusOr that `function` returns, or OK if it returns nothing. draftd
// throws nothing itself, but the standard library does when it runs out of memory or threads. That
// is RESOURCE_EXHAUSTED, and any other exception is INTERNAL.
template <typename Function, typename Result = std::invoke_result_t<Function>>
std::conditional_t<std::is_void_v<Result>, absl::Status, Result> Catching(Function&& function) {
  try {
    if constexpr (std::is_void_v<Result>) {
      function();
      return absl::OkStatus();
    } else {
      return function();
    }
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the host is out of memory");
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(error.what());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace draftd
