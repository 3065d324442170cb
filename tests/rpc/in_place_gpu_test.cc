// This process's tensors, masked in place by a real daemon on the same GPU.
#include <atomic>

#include "client/src/in_place_caller.h"
#include "client/src/mask_job.h"
#include "draftd/in_place_masker.h"
#include "kernels/matrix/cuda_ipc.h"
#include "kernels/runtime/cuda_handles.cuh"
#include "tests/support/child.h"
#include "tests/support/mask_client.h"
#include "tests/support/mask_runner.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using namespace std::chrono_literals;

constexpr int64_t kBufferBytes = 32 << 20;

void Enqueue(cudaStream_t stream, std::function<void()> work) {
  using Work = std::function<void()>;
  const auto run = [](void* data) { (*std::unique_ptr<Work>(static_cast<Work*>(data)))(); };
  ASSERT_EQ(cudaLaunchHostFunc(stream, run, new Work(std::move(work))), cudaSuccess);
}

MaskCase Usual() {
  MaskCase test(Dtype::kBfloat16, 8, 32'001, 1001);
  std::mt19937_64 random(1);
  test.FillMasks(0.5, random);
  return test;
}

class InPlaceTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    daemon_.Start("cuda");
    stream_ = MakeStream(StreamPriority::kHighest).value();
    for (void*& buffer : buffers_) buffer = gpu_.Allocate(kBufferBytes);
    source_ = gpu_.Allocate(kBufferBytes);
    masker_ = client::InPlaceMasker::Create(daemon_.connection, buffers_).value();
  }

  // Makes the logits on the stream, behind `forward_pass`, and masks them. Whatever it hands back
  // must be exactly right.
  absl::StatusOr<client::MaskedInPlace> Mask(void* buffer, MaskCase test,
                                             std::chrono::microseconds timeout,
                                             std::function<void()> forward_pass = nullptr) {
    const MaskCase::Result expected = test.Expected();
    gpu_.Copy(source_, test.memory.data(), test.memory.size());
    if (forward_pass) Enqueue(stream_.get(), std::move(forward_pass));
    DRAFTD_CUDA_TRY(
        cudaMemcpyAsync(buffer, source_, test.memory.size(), cudaMemcpyDefault, stream_.get()));
    mask::Job job = test.job();
    job.logits.data = static_cast<std::byte*>(buffer) + test.offset;
    job.logits.device = gpu_.device();
    DRAFTD_ASSIGN_OR_RETURN(const client::MaskedInPlace masked,
                            masker_->Mask(*BorrowedTensor(job.logits), *BorrowedTensor(job.masks),
                                          stream_.get(), OptionsOf(test, timeout, true)));
    const Extent extent = masked.logits.data == job.logits.data
                              ? Extent{-test.offset, std::ssize(test.memory) - test.offset}
                              : ExtentOf(job.logits, "logits").value();
    gpu_.Copy(&test.memory[test.offset + extent.begin],
              static_cast<std::byte*>(masked.logits.data) + extent.begin,
              extent.end - extent.begin);
    EXPECT_TRUE(test.memory == expected.memory);
    EXPECT_EQ(masked.empty_rows, expected.empty_rows);
    return masked;
  }

  bool DaemonMasks() { return Mask(buffers_[1], Usual(), 1min).value().daemon_status.ok(); }

  // Whether fresh logits in a buffer stay as they are for a while.
  bool StaysUntouched(void* buffer, std::chrono::milliseconds pause) {
    const std::vector<uint8_t> written = Usual().memory;
    std::vector<uint8_t> read(written.size());
    gpu_.Copy(buffer, written.data(), written.size());
    std::this_thread::sleep_for(pause);
    gpu_.Copy(read.data(), buffer, read.size());
    return read == written;
  }

  MaskRunner gpu_{"cuda"};
  ChildDaemon daemon_;
  CudaStream stream_;
  void* buffers_[2] = {};
  std::byte* source_ = nullptr;
  std::unique_ptr<client::InPlaceMasker> masker_;
};
ON_THE_GPU(InPlaceTest);

TEST_P(InPlaceTest, TheDaemonMasksAnyLayoutOnceTheStreamHasMadeIt) {
  for (int seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const auto masked = Mask(buffers_[seed % 2], MaskCase::Random(random), 1min,
                             [] { std::this_thread::sleep_for(3ms); });
    ASSERT_OK(masked.value().daemon_status) << seed;
  }
}

TEST_P(InPlaceTest, ADaemonStoppedInMidCallKeepsItsBufferUntilItHasAnswered) {
  const auto masked = Mask(buffers_[0], Usual(), 300ms, [&] {
    std::this_thread::sleep_for(50ms);
    daemon_.process->Stop();
  });
  EXPECT_EQ(masked.value().daemon_status.code(), StatusCode::kDeadlineExceeded);
  EXPECT_FALSE(masker_->IsFree(buffers_[0]));
  EXPECT_EQ(Mask(buffers_[0], Usual(), 1h).status().code(), StatusCode::kFailedPrecondition);
  EXPECT_FALSE(Mask(buffers_[1], Usual(), 1h).value().daemon_status.ok());
  EXPECT_TRUE(masker_->IsFree(buffers_[1]));
  daemon_.process->Resume();
  ASSERT_TRUE(Eventually([&] { return masker_->IsFree(buffers_[0]); }));
  EXPECT_TRUE(StaysUntouched(buffers_[0], 200ms));
  EXPECT_TRUE(DaemonMasks());
}

TEST_P(InPlaceTest, ADaemonKilledInMidCallLeavesMaskedLogitsAndItsSuccessorTakesOver) {
  const auto masked = Mask(buffers_[0], Usual(), 1min, [&] {
    std::this_thread::sleep_for(50ms);
    daemon_.process->Kill();
  });
  EXPECT_EQ(masked.value().daemon_status.code(), StatusCode::kUnavailable);
  ASSERT_TRUE(Eventually([&] { return masker_->IsFree(buffers_[0]); }));
  EXPECT_TRUE(StaysUntouched(buffers_[0], 200ms));
  daemon_.Start("cuda");
  EXPECT_TRUE(Eventually([&] { return DaemonMasks(); }));
}

TEST_P(InPlaceTest, SignalsAtRandomMomentsNeverShowAnUnmaskedRowOrALateWrite) {
  std::atomic<bool> done = false;
  const std::jthread signals([&] {
    std::mt19937 random(1);
    for (int round = 1; round <= 300; ++round) {
      std::this_thread::sleep_for(random() % 20'000 * 1us);
      daemon_.process->Stop();
      std::this_thread::sleep_for(random() % 20'000 * 1us);
      daemon_.process->Resume();
      if (round % 100 == 0) daemon_.Start("cuda");
    }
    done = true;
  });
  int by_daemon = 0;
  int held = 0;
  for (int call = 0; !done; ++call) {
    void* const buffer = buffers_[call % 2];
    if (!masker_->IsFree(buffer)) continue;
    ASSERT_TRUE(StaysUntouched(buffer, 1ms));
    by_daemon += Mask(buffer, Usual(), 3ms).value().daemon_status.ok() ? 1 : 0;
    held += masker_->IsFree(buffer) ? 0 : 1;
  }
  EXPECT_GT(by_daemon, 20);
  EXPECT_GT(held, 20);
}

TEST_P(InPlaceTest, WrongHandlesAndOffsetsAreRefused) {
  const CudaEvent event = MakeEvent(cudaEventInterprocess | cudaEventDisableTiming).value();
  const Peer::Buffer buffer = FindAllocation(source_).value();
  const PeerHandles handles = ExportHandles(0, event.get(), {&buffer, 1}).value();
  v1::InPlaceRequest::Registration good;
  good.set_gpu_uuid(handles.gpu_uuid);
  good.set_ready_event(handles.ready_event);
  good.add_buffers(handles.buffers[0]);
  const auto deadline = client::Clock::now() + 1min;
  const auto registered = [&](auto spoil) {
    auto registration = good;
    spoil(registration);
    return client::InPlaceCaller(daemon_.connection, registration).Prepare(deadline);
  };
  const std::string zeros(64, 0);
  EXPECT_THAT(registered([](auto& r) { r.set_gpu_uuid("other"); }),
              StatusIs(StatusCode::kFailedPrecondition, "GPU"));
  EXPECT_THAT(registered([](auto& r) { r.add_buffers("short"); }),
              StatusIs(StatusCode::kInvalidArgument, "buffer 1 has 5 bytes"));
  EXPECT_THAT(registered([&](auto& r) { r.add_buffers(zeros); }),
              StatusIs(StatusCode::kInvalidArgument, "buffer 1"));
  EXPECT_THAT(registered([&](auto& r) { r.set_ready_event(zeros); }),
              StatusIs(StatusCode::kInvalidArgument, "the event"));

  client::InPlaceCaller caller(daemon_.connection, good);
  ASSERT_OK(caller.Prepare(deadline));
  v1::InPlaceRequest request;
  v1::MaskReply reply;
  client::ToWire({MaskCase(Dtype::kFloat32, 1, 32, 1).job()},
                 *request.mutable_call()->mutable_job());
  request.mutable_call()->set_offset(kBufferBytes - 124);
  EXPECT_THAT(caller.Call(request, reply, deadline),
              StatusIs(StatusCode::kInvalidArgument, "reach"));
  request.mutable_call()->set_offset(kBufferBytes - 128);
  EXPECT_OK(caller.Call(request, reply, deadline));
  EXPECT_THAT(Mask(source_, Usual(), 1min).status(),
              StatusIs(StatusCode::kInvalidArgument, "registered"));
}

constexpr int64_t kDoomedBytes = int64_t{4} << 30;

// The other process of the test below. It stops itself with a call waiting for its event.
TEST(DoomedClient, DISABLED_StopsInMidCall) {
  const Matrix logits = Matrix::OnGpu(Dtype::kFloat32, kDoomedBytes / 128, 32).value();
  void* const buffers[] = {logits.view().data};
  const auto masker =
      client::InPlaceMasker::Create(client::Connection(std::getenv("DRAFTD_SERVER")), buffers)
          .value();
  MaskCase test(Dtype::kFloat32, 1, 32, 1);
  const auto mask = [&] {
    return masker
        ->Mask(*BorrowedTensor(logits.view().Rows(0, 1)), *BorrowedTensor(test.job().masks),
               nullptr, OptionsOf(test, 1min, false))
        .status();
  };
  ASSERT_OK(mask());
  Enqueue(nullptr, [] {
    std::this_thread::sleep_for(100ms);
    raise(SIGSTOP);
  });
  mask().IgnoreError();
}

TEST_P(InPlaceTest, AClientKilledInMidCallGivesItsMemoryBack) {
  const auto free_bytes = [] {
    size_t free = 0;
    size_t total = 0;
    EXPECT_EQ(cudaMemGetInfo(&free, &total), cudaSuccess);
    return static_cast<int64_t>(free);
  };
  const int64_t before = free_bytes();
  setenv("DRAFTD_SERVER", daemon_.connection.address().c_str(), 1);
  {
    const Child doomed(
        {"rpc_test", "--gtest_filter=DoomedClient.*", "--gtest_also_run_disabled_tests"});
    doomed.AwaitStop();
    EXPECT_LT(free_bytes(), before - kDoomedBytes);
    EXPECT_TRUE(DaemonMasks());
  }
  EXPECT_TRUE(Eventually([&] { return free_bytes() > before - kDoomedBytes / 2; }));
  EXPECT_TRUE(DaemonMasks());
}

}  // namespace
}  // namespace draftd::test
