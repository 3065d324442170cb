// Ownership that does not pass to a child process.
#pragma once

#include <unistd.h>

#include <memory>

namespace draftd {

struct DeleteUnlessForked {
  bool forked() const { return getpid() != owner; }

  template <typename T>
  void operator()(T* object) const {
    if (!forked()) delete object;
  }

  pid_t owner = getpid();
};

// For an object with threads or connections. A forked child must leave its copy alone: the threads
// are gone, their locks may be held for ever, and the connections are still the parent's.
template <typename T>
using ProcessOwned = std::unique_ptr<T, DeleteUnlessForked>;

}  // namespace draftd
