// The conversation behind masking in place, with host memory standing in for a GPU's.
#include "client/src/in_place_caller.h"

#include <atomic>

#include "client/src/mask_job.h"
#include "draftd/v1/mask.grpc.pb.h"
#include "kernels/backend/forwarding_backend.h"
#include "tests/support/child.h"
#include "tests/support/daemon_test.h"
#include "tests/support/mask_case.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using namespace std::chrono_literals;

struct Shared {
  MaskCase test{Dtype::kFloat16, 2, 40, 2};
  std::atomic<bool> ready = true;
  std::atomic<int> open_peers = 0;
};

class HostPeer final : public Peer {
 public:
  explicit HostPeer(Shared& shared)
      : shared_(shared),
        buffers_{{reinterpret_cast<std::byte*>(shared.test.memory.data()),
                  std::ssize(shared.test.memory), kHost}} {
    ++shared_.open_peers;
  }
  ~HostPeer() override { --shared_.open_peers; }
  const std::vector<Buffer>& buffers() const override { return buffers_; }
  absl::StatusOr<bool> IsReady() override { return shared_.ready.load(); }

 private:
  Shared& shared_;
  std::vector<Buffer> buffers_;
};

class InPlaceCallerTest : public Shared, public DaemonTest {
 protected:
  std::unique_ptr<Backend> NewBackend() override {
    struct PeerBackend final : ForwardingBackend {
      explicit PeerBackend(Shared& shared) : ForwardingBackend(MakeCpuBackend()), shared(shared) {}
      absl::StatusOr<std::unique_ptr<Peer>> OpenPeer(const PeerHandles& /*handles*/) override {
        return std::make_unique<HostPeer>(shared);
      }
      Shared& shared;
    };
    return std::make_unique<PeerBackend>(*this);
  }

  void SetUp() override {
    DaemonTest::SetUp();
    registration_.add_buffers();
    caller_.emplace(connection_, registration_);
    ASSERT_OK(caller_->Prepare(client::Clock::now() + kPatience));
    test.Allow(0, {7});
    test.Allow(1, {});
    client::ToWire({test.job()}, *call().mutable_job());
    call().set_offset(test.offset);
    call().set_row_stride(40);
  }

  v1::InPlaceRequest::Call& call() { return *request_.mutable_call(); }
  absl::Status Call(std::chrono::milliseconds timeout = kPatience) {
    return caller_->Call(request_, mask_reply_, client::Clock::now() + timeout);
  }

  v1::InPlaceRequest::Registration registration_;
  std::optional<client::InPlaceCaller> caller_;
  v1::InPlaceRequest request_;
  v1::MaskReply mask_reply_;
};

TEST_F(InPlaceCallerTest, EveryLogitMustLieInsideItsAllocation) {
  const MaskCase::Result expected = test.Expected();
  const std::vector<uint8_t> before = test.memory;
  const v1::InPlaceRequest good = request_;
  const auto refused = [&](const std::string& cause, auto spoil) {
    spoil();
    EXPECT_THAT(Call(), StatusIs(StatusCode::kInvalidArgument, cause));
    EXPECT_EQ(test.memory, before) << cause;
    EXPECT_FALSE(caller_->MayBeWritten(0));
    request_ = good;
  };
  refused("reach", [&] { call().set_offset(std::ssize(before) - 158); });
  refused("reach from byte -", [&] { call().set_row_stride(-200); });
  refused("reach", [&] { call().set_column_stride(1 << 20); });
  refused("offset", [&] { call().set_offset(-2); });
  refused("offset", [&] { call().set_offset(INT64_MAX); });
  refused("cannot have", [&] { call().set_row_stride(INT64_MIN); });
  refused("aligned", [&] { call().set_offset(1); });
  refused("buffer", [&] { call().set_buffer(1); });
  refused("must be a call", [&] { request_.mutable_registration(); });
  ASSERT_OK(Call());
  EXPECT_EQ(test.memory, expected.memory);
  EXPECT_THAT(mask_reply_.empty_rows(), ::testing::ElementsAre(1));
}

TEST_F(InPlaceCallerTest, ABufferIsHeldUntilItsLateAnswerComes) {
  ready = false;
  EXPECT_EQ(Call(20ms).code(), StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(caller_->MayBeWritten(0));
  EXPECT_FALSE(caller_->MayBeWritten(1));
  EXPECT_EQ(Call(1h).code(), StatusCode::kDeadlineExceeded);
  EXPECT_EQ(test.Live(0).size(), 40);
  ready = true;
  ASSERT_TRUE(Eventually([&] { return !caller_->MayBeWritten(0); }));
  EXPECT_OK(Call());
  EXPECT_THAT(test.Live(0), ::testing::ElementsAre(7));
}

TEST_F(InPlaceCallerTest, ABrokenStreamFreesNothingWhileTheDaemonsProcessLives) {
  ready = false;
  EXPECT_EQ(Call(20ms).code(), StatusCode::kDeadlineExceeded);
  Restart();
  ASSERT_TRUE(Eventually([&] { return caller_->Prepare(client::Clock::now()).ok(); }));
  EXPECT_TRUE(caller_->MayBeWritten(0));
}

TEST_F(InPlaceCallerTest, AClientThatGoesInMidCallIsCleanedUp) {
  ready = false;
  EXPECT_EQ(Call(20ms).code(), StatusCode::kDeadlineExceeded);
  caller_.reset();
  EXPECT_TRUE(Eventually([&] { return open_peers == 0; }));
  EXPECT_EQ(test.Live(0).size(), 40);
}

TEST_F(InPlaceCallerTest, ItIsNotOfferedOverTcp) {
  options_.listen = "127.0.0.1:0";
  options_.allow_insecure = true;
  Restart();
  client::AsyncStream stream(client::Connection(server_->address()),
                             &v1::Masker::Stub::PrepareAsyncMaskInPlace);
  *request_.mutable_registration() = registration_;
  stream.Write(request_);
  EXPECT_THAT(stream.Await(mask_reply_, client::Clock::now() + kPatience),
              StatusIs(StatusCode::kFailedPrecondition, "Unix socket"));
}

TEST(DaemonProcessTest, AStoppedDaemonHasNotEndedAndAKilledOneHas) {
  ChildDaemon daemon;
  EXPECT_EQ(client::DaemonProcess::Find(daemon.connection.address()).status().code(),
            StatusCode::kUnavailable);
  daemon.Start("cpu");
  v1::InPlaceRequest::Registration registration;
  registration.add_buffers();
  EXPECT_THAT(
      client::InPlaceCaller(daemon.connection, registration).Prepare(client::Clock::now() + 1min),
      StatusIs(StatusCode::kFailedPrecondition, "runs on the GPU"));
  const auto process = client::DaemonProcess::Find(daemon.connection.address()).value();
  daemon.process->Stop();
  EXPECT_FALSE(process.HasEnded());
  daemon.process.reset();
  EXPECT_TRUE(process.HasEnded());
}

}  // namespace
}  // namespace draftd::test
