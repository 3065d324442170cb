// What a daemon does when its back end fails or hangs.
#include <atomic>
#include <future>

#include "client/src/unary_call.h"
#include "draftd/session.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "kernels/backend/cpu_backend.h"
#include "kernels/backend/forwarding_backend.h"
#include "server/daemon.h"
#include "tests/support/child.h"
#include "tests/support/coordinator_test.h"

namespace draftd::test {
namespace {

namespace health = grpc::health::v1;
using absl::StatusCode;

class LifecycleTest : public ::testing::Test {
 protected:
  struct FaultyBackend final : ForwardingBackend {
    explicit FaultyBackend(LifecycleTest& test) : ForwardingBackend(MakeCpuBackend()), test(test) {}
    absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
      test.hangs_.wait(true);
      const StatusCode code = test.fails_with_;
      return code == StatusCode::kOk ? ForwardingBackend::Run(steps, on_launched)
                                     : absl::Status(code, "the fault");
    }
    LifecycleTest& test;
  };

  void SetUp() override {
    flags_.server.listen = place_.connection.address();
    flags_.stuck_batch = std::chrono::seconds(1);
    const auto await_stop = [this](std::chrono::milliseconds pause) {
      std::this_thread::sleep_for(pause);
      return stop_.load();
    };
    daemon_ = std::async(std::launch::async, [=, this] {
      return RunDaemon(flags_, std::make_unique<FaultyBackend>(*this), {await_stop, [] {}});
    });
    ASSERT_TRUE(Eventually([&] { return Health() == "SERVING"; }));
  }
  void TearDown() override { stop_ = true; }

  std::string Health() const {
    const auto reply = client::UnaryCall(place_.connection, &health::Health::Stub::Check,
                                         health::HealthCheckRequest());
    return reply.ok() ? health::HealthCheckResponse::ServingStatus_Name(reply->status()) : "";
  }

  absl::Status Draft() const {
    client::Step step;
    client::Reply reply;
    step.Open(1, kLoop);
    step.Draft(1);
    DRAFTD_RETURN_IF_ERROR(
        client::Session(place_.connection, "test").Send(step, reply, std::chrono::minutes(1)));
    return reply.FirstError();
  }

  ChildDaemon place_;  // Only for its address.
  Flags flags_;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> hangs_ = false;
  std::atomic<StatusCode> fails_with_ = StatusCode::kOk;
  std::future<absl::Status> daemon_;
};

TEST_F(LifecycleTest, AFatalErrorFailsItsStepAndEndsTheDaemonWithItsCause) {
  fails_with_ = StatusCode::kInternal;
  EXPECT_THAT(Draft(), StatusIs(StatusCode::kInternal, "the fault"));
  EXPECT_THAT(daemon_.get(), StatusIs(StatusCode::kInternal, "the fault"));
  EXPECT_EQ(Health(), "");
}

TEST_F(LifecycleTest, ALackOfMemoryIsNotFatal) {
  fails_with_ = StatusCode::kResourceExhausted;
  EXPECT_EQ(Draft().code(), StatusCode::kResourceExhausted);
  fails_with_ = StatusCode::kOk;
  EXPECT_EQ(daemon_.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  EXPECT_OK(Draft());
  stop_ = true;
  EXPECT_OK(daemon_.get());
}

TEST_F(LifecycleTest, AStuckBatchFailsHealthChecksForAsLongAsItLasts) {
  hangs_ = true;
  auto draft = std::async(std::launch::async, [&] { return Draft(); });
  EXPECT_TRUE(Eventually([&] { return Health() == "NOT_SERVING"; }));
  hangs_ = false;
  hangs_.notify_all();
  EXPECT_OK(draft.get());
  EXPECT_TRUE(Eventually([&] { return Health() == "SERVING"; }));
}

}  // namespace
}  // namespace draftd::test
