// Seeded token sequences that repeat themselves, as real text does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace draftd::test {

class RandomText {
 public:
  explicit RandomText(uint32_t seed) : engine_(seed) {}

  // From low to high, inclusive.
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool OneIn(int n) { return Between(1, n) == 1; }

  // `count` tokens below `vocab` to follow `before`: fresh ones, mixed with copies of earlier text.
  std::vector<int32_t> Next(std::vector<int32_t> before, int count, int vocab) {
    const size_t end = before.size() + count;
    while (before.size() < end) {
      if (before.empty() || !OneIn(4)) {
        before.push_back(Between(0, vocab - 1));
        continue;
      }
      size_t from = Between(0, static_cast<int>(before.size()) - 1);
      for (int run = Between(1, OneIn(8) ? 100 : 8); run > 0 && before.size() < end; --run) {
        before.push_back(before[from++]);
      }
    }
    return {before.end() - count, before.end()};
  }

 private:
  std::mt19937 engine_;
};

}  // namespace draftd::test
