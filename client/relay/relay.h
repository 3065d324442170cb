// The round trip between two forward passes, for an engine whose tokens are on the GPU.
//
// The engine's own thread runs ahead of the GPU, and only queues work: write the batch's newest
// tokens and its forecasts to pinned memory, set a word, wait for another word, read the drafts.
// The relay's thread sees the first word, asks the daemon, writes the drafts and sets the second.
// It makes no CUDA call and runs no Python, so nothing that the engine does can hold it up.
//
// In shadow mode, or while no draft pays, the GPU reads none. The second word then only says that
// the tokens have been taken, so the GPU waits for it a step later, before it writes the next.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <unordered_map>
#include <vector>

#include "client/core/client.h"
#include "client/core/lengths.h"
#include "client/core/shadow.h"
#include "client/relay/forecast_gate.h"
#include "client/relay/head_chains.h"
#include "client/relay/step_rhythm.h"

namespace draftd::client {

// A step's forecasts, by row of logits. Each request has a row for its root, which is the last
// token of its history before the step, and then one for each token of the draft that was verified.
struct ForecastBoard {
  static constexpr int32_t kRoot = -2;  // In place of a parent.

  size_t rows;
  const int32_t* tokens;
  const int32_t* parents;
  // kForecastWidth for each row.
  const int32_t* top_tokens;
  const float* top_logits;
};

// Memory that both the GPU and the relay's thread can reach. One is enough for any number of queued
// steps, since the GPU's stream takes them strictly in turn.
struct RelayBoard {
  size_t rows;
  size_t width;  // Of a draft.
  // Each holds the number of a step. The GPU sets the first, and the relay the second.
  uint32_t* posted;
  uint32_t* answered;
  // For each row: its history's length, and then its last width + 1 tokens.
  const int32_t* tails;
  // For each row, `width` of each. Engines verify every place, so a short draft is filled up with
  // the history's last token, at a chance of 0. The chances up to a token multiply to its
  // probability, in a tree too.
  int32_t* drafts;
  int32_t* parents;
  float* chances;
  ForecastBoard forecasts;
  // The daemon weighs these into its drafts. A request that gets no such draft gets the head's.
  HeadBoard head;
};

// One thread at a time may call it. Jobs and steps run in the order in which they were queued.
class Relay {
 public:
  struct Options {
    // Each may be null. The first is told of every draft, and of the end of the step that it had
    // chosen last when that was queued here. It gives the cost of a draft token where a step has
    // none. With the second the relay is in shadow mode; it is under the client's lock.
    core::Lengths* lengths;
    core::Shadow* shadow;
  };

  struct Step {
    std::vector<uint64_t> ids;
    std::vector<int32_t> max_lengths;  // That each request may reach.
    int32_t max_draft;
    core::Duration deadline;          // From when its tokens are posted.
    std::optional<float> draft_cost;  // In place of the one that each request was opened with.
    bool is_awaited;                  // By a GPU, so the daemon's threads are woken shortly before.
    size_t forecast_rows = 0;         // That the GPU fills before it posts the tokens.
    size_t head_passes = 0;           // The same, for each request.
  };

  // The GPU runs on past a request's end, within a draft and for as long as the engine takes to
  // notice. Such tokens are not output, so the daemon is sent none after the first stop token, or
  // beyond a step's `max_lengths`.
  struct Ending {
    std::vector<int32_t> stop_tokens;
    // The request may have stops that nobody here knows of. One may lie within the step that
    // reaches its end, so only that step's first token is sent.
    bool unknown_stops = false;
  };

  // What the engine has generated, whoever drafted it.
  struct Totals {
    int64_t request_steps;  // Rows of steps that brought new tokens.
    int64_t tokens;
  };

  // The client, its lock, the board's memory and what the options point to must outlive this.
  Relay(core::Client& client, std::mutex& client_lock, const RelayBoard& board, Options options);
  // Runs the jobs that are queued. A step whose tokens have not been posted gets no drafts.
  ~Relay();

  // The job is called with the client's lock held.
  void Queue(std::function<void(core::Client&)> job);
  // The same for a job that opens request `id`. The daemon gets it at once, and can index the
  // prompt during its prefill.
  void QueueOpen(uint64_t id, std::function<void(core::Client&)> job);
  // It holds until the request is closed.
  void QueueEnding(uint64_t id, Ending ending);
  // Takes back any tokens beyond that length, and the end that they may have reached.
  void QueueTruncate(uint64_t id, int64_t length);
  void QueueClose(uint64_t id);
  // Returns the step's number. It must be queued before the GPU is told to wait for it. It is
  // answered by its deadline, whatever the daemon does.
  uint32_t Queue(Step step);

  // For an engine that posts the tokens itself, and waits on its own thread.
  void PostAndAwait(uint32_t number);
  // Returns when all that is queued has run. Each step's tokens must be on their way.
  void AwaitIdle();

  // Whether the engine should post forecasts with a step that has that many rows of logits.
  bool WantsForecasts(size_t requests, size_t rows);
  // Whether they have lately named the tokens that came.
  bool forecasts_agree() const { return gate_.agrees(); }

  Totals totals() const { return {request_steps_, tokens_}; }

 private:
  struct End {
    Ending ending;
    bool reached = false;
  };

  void Enqueue(std::function<void()> task);
  // Waits for a task. Returns an empty one when it is time to stop.
  std::function<void()> Dequeue();
  void Serve();

  void RunStep(const Step& step, uint32_t number, uint64_t chosen);
  // False if the step's tokens will never come.
  bool AwaitTokens(const Step& step, uint32_t number);
  // Those of a request's new tokens that are its output, if it may have `room` more.
  std::span<const int32_t> UpToEnd(uint64_t id, std::span<const int32_t> tokens, int64_t room);
  // Fills `added_`. This and the next two need the client's lock.
  void TakeTokens(const Step& step);
  void TakeForecasts(const Step& step);
  void Exchange(const Step& step, core::Clock::time_point start);
  void NoteDrafts(const Step& step);
  std::span<const int32_t> Tail(size_t row) const;
  // The last two may be empty.
  void WriteRow(size_t row, std::span<const int32_t> draft, std::span<const int32_t> parents,
                std::span<const float> probabilities);

  core::Client& client_;
  std::mutex& client_lock_;
  const RelayBoard board_;
  const Options options_;
  uint32_t last_number_;
  // Only the thread uses these.
  std::vector<uint64_t> unsent_opens_;
  std::unordered_map<uint64_t, End> ends_;
  StepRhythm rhythm_;
  std::vector<int32_t> tails_;                   // A copy of the board's.
  std::vector<std::span<const int32_t>> added_;  // The part of each tail that is new.
  std::vector<int32_t> room_;
  std::vector<float> costs_;
  HeadChains head_;

  ForecastGate gate_;
  std::atomic<int64_t> request_steps_ = 0;
  std::atomic<int64_t> tokens_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::atomic<size_t> unfinished_ = 0;  // Tasks. It is changed only under the lock.
  std::atomic<bool> stopping_ = false;
  std::jthread thread_;
};

}  // namespace draftd::client
