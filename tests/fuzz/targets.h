// libFuzzer targets. Each takes any bytes, and aborts if it finds a fault.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "absl/strings/string_view.h"

namespace draftd::fuzz {

// Takes choices off the front of the input. Past its end they are all zero.
class Input {
 public:
  explicit Input(absl::string_view bytes) : bytes_(bytes) {}

  absl::string_view Take(size_t count) {
    const absl::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(taken.size());
    return taken;
  }
  int32_t Below(int32_t bound) { return empty() ? 0 : static_cast<uint8_t>(Take(1)[0]) % bound; }
  // Mostly below `bound`, and now and then a number that breaks arithmetic.
  int32_t Mostly(int32_t bound) {
    using Limits = std::numeric_limits<int32_t>;
    constexpr int32_t kEdges[] = {-1, -2, 64, 65, 128, 129, Limits::min(), Limits::max()};
    const int32_t byte = Below(256);
    return byte < 248 ? byte % bound : kEdges[byte - 248];
  }
  absl::string_view rest() const { return bytes_; }
  bool empty() const { return bytes_.empty(); }

 private:
  absl::string_view bytes_;
};

inline void Require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", what);
  std::abort();
}

void Steps(Input input);
void Lane(Input input);
void MaskJob(Input input);
void CorpusFile(Input input);
void WeightsFile(Input input);
void NpyFile(Input input);
void TokenFiles(Input input);
void Settings(Input input);

}  // namespace draftd::fuzz
