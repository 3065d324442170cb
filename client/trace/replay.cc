#include "client/trace/replay.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <unordered_set>

namespace draftd::trace {
namespace {

// Prompt tokens after which a step opens no more requests, to stay well inside a message.
constexpr size_t kOpenTokensPerStep = 1 << 20;

constexpr size_t kCacheBlockTokens = 16;

Tokens PromptAndResponse(const Recording& recording, size_t generated) {
  Tokens tokens = recording.prompt;
  const auto response = std::span(recording.response).first(generated);
  tokens.insert(tokens.end(), response.begin(), response.end());
  return tokens;
}

bool IsEarlierTurn(const Recording& earlier, const Recording& later) {
  const std::span<const int32_t> prompt = later.prompt;
  return !later.group.empty() && earlier.group == later.group &&
         earlier.prompt.size() + earlier.response.size() <= prompt.size() &&
         std::ranges::equal(earlier.response,
                            prompt.subspan(earlier.prompt.size(), earlier.response.size())) &&
         std::ranges::equal(earlier.prompt, prompt.first(earlier.prompt.size()));
}

}  // namespace

double ReplayCounts::SpeedUp(double draft_cost) const {
  if (steps == 0) return 0;
  return static_cast<double>(tokens) /
         (static_cast<double>(steps) + draft_cost * static_cast<double>(drafted));
}

int64_t PrefillTokens(std::span<const Recording> trace) {
  std::unordered_set<uint64_t> cached;  // A hash of each block and all that came before it.
  int64_t computed = 0;
  for (const Recording& recording : trace) {
    // The last token is never fed back, so the cache lacks it.
    const Tokens tokens = PromptAndResponse(recording, recording.response.size() - 1);
    computed += std::ssize(recording.prompt);
    uint64_t hash = 0;
    for (size_t end = kCacheBlockTokens; end <= tokens.size(); end += kCacheBlockTokens) {
      hash = XXH64(&tokens[end - kCacheBlockTokens], kCacheBlockTokens * sizeof(int32_t), hash);
      // The prompt's last token is always computed, for its logits.
      if (!cached.insert(hash).second && end < recording.prompt.size()) {
        computed -= kCacheBlockTokens;
      }
    }
  }
  return computed;
}

Replay::Replay(std::span<const Recording> trace, int concurrency)
    : trace_(trace), concurrency_(concurrency), progress_(trace.size()) {
  for (size_t id = 0; id < trace.size(); ++id) {
    progress_[id].blocker = id;
    waiting_.push_back(id);
  }
}

const ReplayStep* Replay::Next() {
  // A place is refilled a step after its request closed, so the next request sees all that it fed.
  for (const size_t id : step_.closes) progress_[id].running = false;
  std::erase_if(running_, [&](size_t id) { return !progress_[id].running; });
  step_.opens.clear();
  step_.appends.clear();
  step_.drafts.clear();
  step_.closes.clear();
  StartRequests();

  for (const size_t id : running_) {
    const Recording& recording = trace_[id];
    Progress& progress = progress_[id];
    step_.appends.push_back(
        {id, static_cast<int32_t>(recording.prompt.size() + progress.sent),
         std::span(recording.response).subspan(progress.sent, progress.generated - progress.sent)});
    progress.sent = progress.generated;
    (Remaining(id).empty() ? step_.closes : step_.drafts).push_back(id);
  }
  counts_.requests += std::ssize(step_.closes);
  return running_.empty() ? nullptr : &step_;
}

void Replay::StartRequests() {
  size_t tokens = 0;
  for (auto next = waiting_.begin();
       next != waiting_.end() && running_.size() < concurrency_ && tokens < kOpenTokensPerStep;) {
    const size_t id = *next;
    if (MustWait(id)) {
      ++next;
      continue;
    }
    next = waiting_.erase(next);
    progress_[id].generated = 1;
    progress_[id].running = true;
    running_.push_back(id);
    step_.opens.push_back(id);
    tokens += trace_[id].prompt.size();
  }
}

// An earlier turn that is itself waiting does so for a running one, which is an earlier turn too.
bool Replay::MustWait(size_t id) {
  size_t& blocker = progress_[id].blocker;
  if (progress_[blocker].running) return true;
  const auto found = std::ranges::find_if(running_, [&](size_t other) {
    return other < id && IsEarlierTurn(trace_[other], trace_[id]);
  });
  if (found == running_.end()) return false;
  blocker = *found;
  return true;
}

std::span<const int32_t> Replay::Verify(size_t id, std::span<const int32_t> tokens,
                                        std::span<const int32_t> parents) {
  const std::span<const int32_t> remaining = Remaining(id);
  accepted_.clear();
  // A parent comes before its children, so one pass follows the path.
  int32_t tip = -1;
  for (int32_t i = 0; i < std::ssize(tokens) && accepted_.size() < remaining.size(); ++i) {
    if ((parents.empty() ? i - 1 : parents[i]) == tip && tokens[i] == remaining[accepted_.size()]) {
      tip = accepted_.emplace_back(i);
    }
  }
  const size_t generated = std::min(accepted_.size() + 1, remaining.size());
  progress_[id].generated += generated;
  counts_.tokens += static_cast<int64_t>(generated);
  counts_.drafted += std::ssize(tokens);
  ++counts_.steps;
  return accepted_;
}

Tokens Replay::History(size_t id) const {
  return PromptAndResponse(trace_[id], progress_[id].generated);
}

std::span<const int32_t> Replay::Remaining(size_t id) const {
  return std::span(trace_[id].response).subspan(progress_[id].generated);
}

}  // namespace draftd::trace
