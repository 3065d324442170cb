// Turns an exception into a status, at the places where one would otherwise strand other threads.
#pragma once

#include <exception>
#include <new>
#include <system_error>

#include "absl/status/status.h"

namespace draftd {

// Returns what `function` returns, which is a Status or a StatusOr. draftd throws nothing itself,
// but the standard library does when it runs out of memory or threads. That is RESOURCE_EXHAUSTED,
// and any other exception is INTERNAL.
template <typename Function>
auto Catching(Function&& function) -> decltype(function()) {
  try {
    return function();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the host is out of memory");
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(error.what());
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace draftd
