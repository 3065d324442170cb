#include "client/relay/relay.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/poll.h"

namespace draftd::client {
namespace {

using core::Clock;

// How long the daemon stays awake for one notice.
constexpr std::chrono::milliseconds kAwakeTime(100);
// While it waits for tokens, it sees to the daemon this often.
constexpr std::chrono::microseconds kChoreInterval(500);
// This thread and the daemon's start to poll this long before the earliest that a step can come.
// Polling for the whole forward pass would take cores from the engine's threads, and slow it down.
constexpr std::chrono::microseconds kNotice(1500);
// Counted against each deadline, for the trips to and from the GPU and for waking up at its end.
constexpr std::chrono::microseconds kTransitTime(500);
// Past this, a forward pass is so long that a short sleep adds nothing to it.
constexpr std::chrono::seconds kLongestPoll(1);

// Step numbers wrap round.
bool Reached(uint32_t& word, uint32_t number) {
  return static_cast<int32_t>(std::atomic_ref(word).load() - number) >= 0;
}

}  // namespace

Relay::Relay(core::Client& client, std::mutex& client_lock, const RelayBoard& board,
             Options options)
    : client_(client),
      client_lock_(client_lock),
      board_(board),
      options_(options),
      last_number_(*board.answered),
      head_(board.head),
      thread_([this] { Serve(); }) {}

Relay::~Relay() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void Relay::Queue(std::function<void(core::Client&)> job) {
  Enqueue([this, job = std::move(job)] {
    const std::lock_guard lock(client_lock_);
    job(client_);
  });
}

void Relay::QueueOpen(uint64_t id, std::function<void(core::Client&)> job) {
  Queue([this, id, job = std::move(job)](core::Client& client) {
    job(client);
    unsent_opens_.push_back(id);
    if (unfinished_ > 1) return;  // The next task takes it along.
    client.Await(client.SubmitWaitsUntil(Clock::now() + kChoreInterval));
    client.SendAhead(std::exchange(unsent_opens_, {}));
  });
}

void Relay::QueueEnding(uint64_t id, Ending ending) {
  std::ranges::sort(ending.stop_tokens);
  Enqueue([this, id, ending = std::move(ending)] { ends_[id] = {.ending = ending}; });
}

void Relay::QueueTruncate(uint64_t id, int64_t length) {
  Queue([this, id, length](core::Client& client) {
    client.requests().Truncate(id, length);
    if (const auto end = ends_.find(id); end != ends_.end()) end->second.reached = false;
  });
}

void Relay::QueueClose(uint64_t id) {
  Queue([this, id](core::Client& client) {
    client.requests().Close(id);
    ends_.erase(id);
  });
}

uint32_t Relay::Queue(Step step) {
  const uint32_t number = ++last_number_;
  const uint64_t chosen = options_.lengths != nullptr ? options_.lengths->last_step() : 0;
  Enqueue([this, step = std::move(step), number, chosen] { RunStep(step, number, chosen); });
  return number;
}

bool Relay::WantsForecasts(size_t requests, size_t rows) {
  return options_.shadow == nullptr && rows > 0 && rows <= board_.forecasts.rows &&
         gate_.Wants(static_cast<int64_t>(requests), static_cast<int64_t>(rows - requests));
}

void Relay::PostAndAwait(uint32_t number) {
  std::atomic_ref<uint32_t>(*board_.posted).store(number);
  if (PollUntil(Clock::now() + kChoreInterval, [&] { return Reached(*board_.answered, number); })) {
    return;
  }
  AwaitIdle();
}

void Relay::AwaitIdle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return unfinished_ == 0; });
}

void Relay::Enqueue(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  ++unfinished_;
  changed_.notify_all();
}

std::function<void()> Relay::Dequeue() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return unfinished_ > 0 || stopping_; });
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void Relay::Serve() {
  while (const std::function<void()> task = Dequeue()) {
    try {
      task();
    } catch (const std::exception&) {
      // It can only be a lack of memory or of threads, which must not end the engine.
      const std::lock_guard lock(client_lock_);
      ++client_.journal().counts.faults;
    }
    const std::lock_guard lock(mutex_);
    if (--unfinished_ == 0) changed_.notify_all();
  }
}

void Relay::RunStep(const Step& step, uint32_t number, uint64_t chosen) {
  Clock::time_point now;
  {
    // The GPU must go on, however this ends. Whatever is on the board then is made of real tokens.
    struct Answer {
      ~Answer() { std::atomic_ref<uint32_t>(word).store(number); }
      uint32_t& word;
      uint32_t number;
    };
    const Answer answer = {*board_.answered, number};
    unsent_opens_.clear();
    if (!AwaitTokens(step, number)) return;
    now = Clock::now();
    rhythm_.Note(now);
    const std::lock_guard lock(client_lock_);
    TakeTokens(step);
    if (options_.shadow == nullptr) {
      TakeForecasts(step);
      Exchange(step, now - std::min<core::Duration>(kTransitTime, step.deadline / 10));
    }
  }
  // The engine need not wait for either.
  if (options_.shadow != nullptr) {
    const std::lock_guard lock(client_lock_);
    options_.shadow->Step(client_, step.ids, added_, step.deadline);
  } else if (options_.lengths != nullptr) {
    options_.lengths->End(chosen, now);
    NoteDrafts(step);
  }
}

bool Relay::AwaitTokens(const Step& step, uint32_t number) {
  const Clock::time_point start = Clock::now();
  const auto posted = [&] { return Reached(*board_.posted, number); };
  const Clock::time_point first_notice = rhythm_.EarliestNext() - kNotice;
  bool sent_ahead = false;
  for (Clock::time_point next_notice = first_notice; !posted();) {
    if (stopping_) return false;
    const Clock::time_point now = Clock::now();
    // In shadow mode nobody waits for the answer.
    const bool polling = options_.shadow == nullptr && now + kChoreInterval >= first_notice &&
                         now < start + kLongestPoll;
    {
      // New prompts are indexed, and lost requests opened again, while the forward pass runs.
      const std::lock_guard lock(client_lock_);
      sent_ahead = sent_ahead || client_.SendAhead(step.ids);
      if (step.is_awaited && polling && now >= next_notice) {
        client_.ExpectStep();
        next_notice = now + kAwakeTime / 2;
      }
    }
    if (polling) {
      PollUntil(now + kChoreInterval, posted);
    } else {
      std::this_thread::sleep_for(kChoreInterval);
    }
  }
  // A later number means that the engine queued this step here, and failed to queue it on the GPU.
  return std::atomic_ref(*board_.posted) == number;
}

std::span<const int32_t> Relay::UpToEnd(uint64_t id, std::span<const int32_t> tokens,
                                        int64_t room) {
  tokens = tokens.first(std::clamp<int64_t>(room, 0, std::ssize(tokens)));
  const auto found = ends_.find(id);
  if (found == ends_.end() || tokens.empty()) return tokens;
  End& end = found->second;
  if (end.reached) return {};
  const auto stop = std::ranges::find_if(tokens, [&](int32_t token) {
    return std::ranges::binary_search(end.ending.stop_tokens, token);
  });
  end.reached = stop != tokens.end() || std::ssize(tokens) == room;
  if (end.reached && end.ending.unknown_stops) return tokens.first(1);
  return stop == tokens.end() ? tokens : tokens.first(stop - tokens.begin() + 1);
}

void Relay::TakeTokens(const Step& step) {
  tails_.assign(board_.tails, board_.tails + step.ids.size() * (board_.width + 2));
  added_.clear();
  for (size_t row = 0; row < step.ids.size(); ++row) {
    const int64_t known = client_.requests().Length(step.ids[row]);
    const int64_t lacking = tails_[row * (board_.width + 2)] - known;
    const auto fresh = Tail(row).last(std::clamp<int64_t>(lacking, 0, board_.width + 1));
    added_.push_back(UpToEnd(step.ids[row], fresh, step.max_lengths[row] - known));
    request_steps_ += added_.back().empty() ? 0 : 1;
    tokens_ += std::ssize(added_.back());
  }
}

void Relay::TakeForecasts(const Step& step) {
  constexpr size_t kWidth = kForecastWidth;
  const ForecastBoard& board = board_.forecasts;
  const int32_t* const last = board.parents + step.forecast_rows;
  for (size_t row = 0, root = 0, end = 0; row < step.ids.size() && root < step.forecast_rows;
       ++row, root = end) {
    end = std::find(board.parents + root + 1, last, ForecastBoard::kRoot) - board.parents;
    if (added_[row].empty()) continue;
    const std::span first(board.top_tokens + root * kWidth, kWidth);
    gate_.Note(std::ranges::find(first, added_[row].front()) != first.end());
    if (!gate_.agrees()) continue;
    // Neither fillers nor the places that an engine has marked as empty say anything of the text.
    const int32_t* const tokens = board.tokens + root + 1;
    const int32_t* const parents = board.parents + root + 1;
    auto count =
        std::find_if(tokens, board.tokens + end, [](int32_t token) { return token < 0; }) - tokens;
    while (count > 0 && tokens[count - 1] == board.tokens[root] &&
           parents[count - 1] == count - 2) {
      --count;
    }
    const size_t top = (1 + count) * kWidth;
    client_.requests().Forecast(core::kModel, step.ids[row],
                                {{tokens, tokens + count},
                                 {parents, parents + count},
                                 {first.data(), top},
                                 {board.top_logits + root * kWidth, top}});
  }
}

void Relay::Exchange(const Step& step, Clock::time_point start) {
  std::optional<float> cost = step.draft_cost;
  if (!cost && options_.lengths != nullptr) cost = options_.lengths->draft_cost();
  costs_.assign(cost ? step.ids.size() : 0, cost.value_or(0));
  room_.clear();
  head_.Take(step.ids, added_, step.head_passes);
  for (size_t row = 0; row < step.ids.size(); ++row) {
    client_.requests().Append(step.ids[row], added_[row]);
    if (step.head_passes > 0 && !added_[row].empty()) {
      client_.requests().Forecast(core::kHead, step.ids[row], head_.Pass(row));
    }
    // A request with no new token is still in its prefill, or has ended.
    const int64_t length = tails_[row * (board_.width + 2)];
    const int64_t left = added_[row].empty() ? 0 : step.max_lengths[row] - length - 1;
    room_.push_back(static_cast<int32_t>(std::clamp<int64_t>(left, 0, step.max_draft)));
  }
  const auto pending = client_.Submit(step.ids, {.max_draft = room_, .draft_cost = costs_}, start,
                                      start + step.deadline);
  const core::DraftColumns& drafts = client_.Collect(*pending);
  size_t begin = 0;
  for (size_t row = 0; row < step.ids.size(); begin += drafts.counts[row++]) {
    const size_t count = std::min<size_t>(drafts.counts[row], board_.width);
    const auto own = [&](const auto& column) {
      return column.empty() ? std::span(column) : std::span(column).subspan(begin, count);
    };
    // Only blend weighs a head, and only its drafts have probabilities.
    const std::span<const float> probabilities = own(drafts.probabilities);
    const bool has_weighed_head =
        client_.limits().head_forecasts > 0 && !probabilities.empty() && probabilities.front() > 0;
    if (step.head_passes == 0 || has_weighed_head) {
      WriteRow(row, own(drafts.tokens), own(drafts.parents), probabilities);
    } else {
      const size_t length = std::min<size_t>(room_[row], step.head_passes);
      WriteRow(row, head_.Chain(row).first(length), {}, head_.probabilities().first(length));
    }
  }
}

void Relay::NoteDrafts(const Step& step) {
  std::vector<uint64_t> ids;
  std::vector<float> chances;
  for (size_t row = 0; row < step.ids.size(); ++row) {
    if (added_[row].empty()) continue;
    ids.push_back(step.ids[row]);
    const float* const own = board_.chances + row * board_.width;
    chances.insert(chances.end(), own, own + board_.width);
  }
  options_.lengths->Note(ids, chances);
}

std::span<const int32_t> Relay::Tail(size_t row) const {
  return {tails_.data() + row * (board_.width + 2) + 1, board_.width + 1};
}

void Relay::WriteRow(size_t row, std::span<const int32_t> draft, std::span<const int32_t> parents,
                     std::span<const float> probabilities) {
  int32_t* const tokens = board_.drafts + row * board_.width;
  std::fill(std::ranges::copy(draft, tokens).out, tokens + board_.width, Tail(row).back());
  int32_t* const row_parents = board_.parents + row * board_.width;
  std::iota(row_parents, row_parents + board_.width, -1);
  std::ranges::copy(parents, row_parents);
  core::WriteChances(draft.size(), probabilities,
                     {board_.chances + row * board_.width, board_.width});
}

}  // namespace draftd::client
