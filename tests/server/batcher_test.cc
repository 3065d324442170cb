#include "server/schedule/batcher.h"

#include <future>
#include <thread>

#include "kernels/backend/cpu_backend.h"
#include "kernels/backend/forwarding_backend.h"
#include "server/coordinator/step_builder.h"
#include "tests/support/coordinator_test.h"

namespace draftd::test {
namespace {

// The CPU back end, with a hook that runs before each batch and can fail it. It is given the number
// of steps, less the one that holds the batch's corpus lines.
class HookedBackend final : public ForwardingBackend {
 public:
  explicit HookedBackend(std::function<absl::Status(size_t steps)> hook)
      : ForwardingBackend(MakeCpuBackend()), hook_(std::move(hook)) {}
  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    DRAFTD_RETURN_IF_ERROR(hook_(steps.size() - 1));
    return ForwardingBackend::Run(steps, on_launched);
  }

 private:
  std::function<absl::Status(size_t)> hook_;
};

// Queues steps with these payloads behind a batch that is held, and returns the batches' sizes.
std::vector<size_t> BatchSizes(const std::vector<size_t>& payloads) {
  std::vector<size_t> sizes;
  std::promise<void> started;
  std::promise<void> release;
  HookedBackend backend([&](size_t steps) {
    sizes.push_back(steps);
    if (sizes.size() == 1) {
      started.set_value();
      release.get_future().wait();
    }
    return absl::OkStatus();
  });
  Batcher batcher(backend);
  std::vector<std::jthread> callers;
  const auto call = [&](size_t payload) {
    callers.emplace_back([&batcher, payload] {
      Work work;
      work.payload.resize(payload);
      EXPECT_OK(batcher.Run(work));
    });
    while (batcher.queue_length() + 1 < callers.size()) std::this_thread::yield();
  };
  call(0);
  started.get_future().wait();
  for (const size_t payload : payloads) call(payload);
  release.set_value();
  callers.clear();
  return sizes;
}

TEST(BatcherTest, TakesEveryoneWhoIsWaiting) {
  EXPECT_EQ(BatchSizes({10, 10, 10, 10}), (std::vector<size_t>{1, 4}));
}

TEST(BatcherTest, HeavyStepDoesNotJoinLightOnes) {
  EXPECT_EQ(BatchSizes({10, 10, 1 << 20, 10}), (std::vector<size_t>{1, 2, 1, 1}));
}

// Its batches are launched at once, and each ends when the test says.
class SlowDevice final : public ForwardingBackend {
 public:
  SlowDevice() : ForwardingBackend(MakeCpuBackend()) {}
  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    const size_t number = sizes.size();
    sizes.push_back(steps.size() - 1);
    on_launched();
    ++launched;
    may_end[number].wait(false);
    return absl::OkStatus();
  }

  void End(size_t number) {
    may_end[number] = true;
    may_end[number].notify_one();
  }

  std::vector<size_t> sizes;
  std::atomic<int> launched = 0;
  std::atomic<bool> may_end[3] = {};
};

TEST(BatcherTest, SecondBatchIsLaunchedEarlyOnlyIfItIsFull) {
  SlowDevice device;
  Batcher batcher(device);
  std::vector<std::future<absl::Status>> calls;
  const auto call = [&](size_t payload, int launched, size_t queued) {
    calls.push_back(std::async(std::launch::async, [&batcher, payload] {
      Work work;
      work.payload.resize(payload);
      return batcher.Run(work);
    }));
    while (device.launched != launched || batcher.queue_length() != queued) {
      std::this_thread::yield();
    }
  };
  call(10, /*launched=*/1, /*queued=*/0);
  call(10, 1, 1);
  call(30'000, 2, 0);
  call(30'000, 2, 1);  // Two is the most.
  call(30'000, 2, 2);

  device.End(1);
  EXPECT_OK(calls[1].get());
  EXPECT_OK(calls[2].get());
  device.End(2);
  EXPECT_OK(calls[4].get());
  auto idle = std::async(std::launch::async, [&] { batcher.AwaitRunning(); });
  EXPECT_EQ(idle.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  EXPECT_GT(batcher.batch_age(), Nanoseconds(0));
  device.End(0);
  idle.get();
  EXPECT_EQ(device.sizes, (std::vector<size_t>{1, 2, 2}));
  EXPECT_EQ(batcher.batch_age(), Nanoseconds(0));
}

TEST(BatcherTest, StepPastTheQueuesLimitLosesItsDraftsAndNoTokens) {
  std::atomic<bool> held = true;
  auto backend =
      std::make_unique<HookedBackend>([&](size_t) { return held.wait(true), absl::OkStatus(); });
  const auto coordinator =
      Coordinator::Create(std::move(backend), {.limits = {.queued_rows = 2}}).value();
  const auto draft = [&](const char* client, bool open) {
    StepBuilder step;
    if (open) step.Open(Reopen(1, kLoop, PolicyId::kAutomaton));
    StepOutput output;
    EXPECT_OK(coordinator->Step(step.Draft(1, {3}).Build(client), output));
    return output;
  };
  auto first = std::async(std::launch::async, draft, "first", true);
  auto second = std::async(std::launch::async, draft, "second", true);
  while (coordinator->GetUsage().queued_rows < 2) std::this_thread::yield();
  EXPECT_THAT(draft("third", true).errors.at(0).status,
              StatusIs(absl::StatusCode::kResourceExhausted, "limit of 2 queued rows"));
  held = false;
  held.notify_all();
  const Tokens right = {13, 14, 15};
  EXPECT_EQ(first.get().tokens, right);
  EXPECT_EQ(second.get().tokens, right);
  EXPECT_EQ(draft("third", false).tokens, right);
}

TEST(BatcherTest, FailedBatchLosesItsDraftsAndNoTokens) {
  absl::Status fault = absl::InternalError("the device failed");
  const auto coordinator =
      Coordinator::Create(std::make_unique<HookedBackend>([&](size_t) { return fault; }), {})
          .value();
  StepOutput output;
  ASSERT_OK(coordinator->Step(
      StepBuilder().Open(Reopen(1, kLoop, PolicyId::kAutomaton)).Draft(1, {3}).Build("engine"),
      output));
  ASSERT_EQ(output.errors.size(), 1);
  EXPECT_EQ(output.errors[0].status, fault);
  EXPECT_EQ(output.tokens, Tokens{});

  fault = absl::OkStatus();
  ASSERT_OK(coordinator->Step(StepBuilder().Draft(1, {3}).Build("engine"), output));
  EXPECT_EQ(output.tokens, (Tokens{13, 14, 15}));
}

}  // namespace
}  // namespace draftd::test
