#include "client/trace/text.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "base/status_macros.h"

namespace draftd::trace {
namespace {

// A turn takes the place of the first conversation that its prompt continues.
std::vector<Tokens> JoinTurns(std::span<const Recording> trace) {
  std::vector<Tokens> conversations;
  absl::flat_hash_map<size_t, std::set<size_t>> by_hash;  // Of all their tokens.
  for (const Recording& recording : trace) {
    size_t place = conversations.size();
    std::set<size_t>* places = nullptr;
    size_t hash = 0;
    for (const int32_t token : recording.prompt) {
      hash = absl::HashOf(hash, token);
      const auto found = by_hash.find(hash);
      if (found == by_hash.end() || found->second.empty()) continue;
      if (const size_t first = *found->second.begin(); first < place) {
        place = first;
        places = &found->second;
      }
    }
    if (places != nullptr) places->erase(place);
    Tokens& tokens = places == nullptr ? conversations.emplace_back() : conversations[place];
    tokens = recording.prompt;
    tokens.insert(tokens.end(), recording.response.begin(), recording.response.end());
    for (const int32_t token : recording.response) hash = absl::HashOf(hash, token);
    by_hash[hash].insert(place);
  }
  return conversations;
}

}  // namespace

absl::StatusOr<Text> Text::Read(const std::vector<std::string>& paths) {
  Text text;
  for (const std::string& path : paths) {
    DRAFTD_ASSIGN_OR_RETURN(const auto trace, ReadTrace(path));
    const Tokens tokens = Of(trace).tokens_;
    text.tokens_.insert(text.tokens_.end(), tokens.begin(), tokens.end());
  }
  return text;
}

Text Text::Of(std::span<const Recording> trace) {
  Text text;
  for (const Tokens& tokens : JoinTurns(trace)) {
    text.tokens_.insert(text.tokens_.end(), tokens.begin(), tokens.end());
  }
  return text;
}

Text Text::MadeUp() {
  constexpr size_t kReach = 2048;
  Text text;
  Tokens& tokens = text.tokens_;
  std::mt19937 random(1);
  while (tokens.size() < 1 << 20) {
    tokens.push_back(
        static_cast<int32_t>(std::pow(31'999, std::generate_canonical<double, 32>(random))));
    if (tokens.size() < kReach || random() % 8 != 0) continue;
    size_t from = tokens.size() - 1 - random() % kReach;
    for (size_t run = 2 + random() % 15; run > 0; --run) tokens.push_back(tokens[from++]);
  }
  return text;
}

Text Text::WorstCase(size_t repeats) {
  Text text;
  text.tokens_.resize(repeats + 1);
  text.tokens_.back() = 1;
  text.spread_ = false;
  return text;
}

Tokens Text::Slice(int row, int rows, size_t offset, size_t count) const {
  size_t at = ((spread_ ? tokens_.size() * row / rows : 0) + offset) % tokens_.size();
  Tokens slice;
  for (slice.reserve(count); slice.size() < count; at = 0) {
    const size_t part = std::min(count - slice.size(), tokens_.size() - at);
    slice.insert(slice.end(), tokens_.data() + at, tokens_.data() + at + part);
  }
  return slice;
}

}  // namespace draftd::trace
