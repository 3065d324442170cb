#include "client/core/shadow.h"

namespace draftd::client::core {

void Shadow::Step(Client& client, std::span<const uint64_t> ids,
                  std::span<const std::span<const int32_t>> added, Duration deadline) {
  Collect(client);
  for (size_t row = 0; row < ids.size(); ++row) {
    auto walk = walks_.find(ids[row]);
    for (const int32_t token : added[row]) {
      if (walk == walks_.end()) break;
      ++totals_.tokens;
      if (walk->second.Follow(token)) {
        ++client.journal().counts.accepted_tokens;
      } else {
        walks_.erase(std::exchange(walk, walks_.end()));
      }
    }
    client.requests().Append(ids[row], added[row]);
    if (!added[row].empty() && walk == walks_.end()) asked_.push_back(ids[row]);
  }
  totals_.steps += std::ssize(asked_);
  const Clock::time_point now = Clock::now();
  pending_ = client.Submit(asked_, {}, now, now + deadline);
}

void Shadow::Collect(Client& client) {
  if (pending_ == nullptr) return;
  const DraftColumns& drafts = client.Collect(*pending_);
  size_t begin = 0;
  for (size_t row = 0; row < asked_.size(); begin += drafts.counts[row++]) {
    const auto own = [&](const std::vector<int32_t>& column) {
      if (column.empty()) return column;
      return std::vector(column.begin() + begin, column.begin() + begin + drafts.counts[row]);
    };
    walks_[asked_[row]] = {own(drafts.tokens), own(drafts.parents)};
  }
  asked_.clear();
  pending_ = nullptr;
  std::erase_if(walks_,
                [&](const auto& walk) { return client.requests().Length(walk.first) == 0; });
}

bool Shadow::Walk::Follow(int32_t token) {
  for (int32_t child = node + 1; child < std::ssize(tokens); ++child) {
    if (tokens[child] == token && (parents.empty() ? child - 1 : parents[child]) == node) {
      node = child;
      return true;
    }
  }
  return false;
}

}  // namespace draftd::client::core
