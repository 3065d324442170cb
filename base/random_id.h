// Random numbers for ids that must differ between processes.
#pragma once

#include <cstdint>
#include <random>

namespace draftd {

// From the system's entropy, and never zero.
inline uint64_t RandomId() {
  std::random_device entropy;
  return std::uniform_int_distribution<uint64_t>(1)(entropy);
}

}  // namespace draftd
