// Logits streamed through a daemon, and what happens when it fails.
#include "client/transport/async_stream.h"
#include "draftd/v1/mask.grpc.pb.h"
#include "tests/support/child.h"
#include "tests/support/daemon_test.h"
#include "tests/support/mask_client.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using namespace std::chrono_literals;

MaskCase ManyChunks() {
  MaskCase test(Dtype::kBfloat16, 20, 151'936, 4748);
  std::mt19937_64 random(1);
  test.FillMasks(0.5, random);
  test.Allow(17, {});
  return test;
}

class MaskerTest : public BackendTest {
 protected:
  // Returns how the daemon did.
  absl::Status ExpectMasked(MaskCase test, std::chrono::milliseconds timeout) {
    const MaskCase::Result expected = test.Expected();
    const client::Masked masked = Mask(masker_, test, timeout, /*fall_back=*/true).value();
    EXPECT_TRUE(test.memory == expected.memory);
    EXPECT_EQ(masked.empty_rows, expected.empty_rows);
    return masked.daemon_status;
  }

  ChildDaemon daemon_;
  client::Masker masker_{daemon_.connection};
};
ON_EVERY_BACKEND(MaskerTest);

TEST_P(MaskerTest, RandomJobsAndOnesPastTheMessageLimitMatchTheDefinition) {
  daemon_.Start(GetParam(), {"--max-message-bytes", "3MiB"});
  EXPECT_OK(ExpectMasked(ManyChunks(), 1min));
  for (int seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    ASSERT_OK(ExpectMasked(MaskCase::Random(random), 1min)) << seed;
  }
}

TEST_P(MaskerTest, LogitsAreMaskedLocallyOrNotHandedBackWhileTheDaemonFails) {
  EXPECT_EQ(ExpectMasked(ManyChunks(), 1min).code(), StatusCode::kUnavailable);
  daemon_.Start(GetParam());
  EXPECT_OK(ExpectMasked(ManyChunks(), 1min));
  daemon_.process->Stop();
  EXPECT_EQ(ExpectMasked(ManyChunks(), 20ms).code(), StatusCode::kDeadlineExceeded);
  MaskCase strict = ManyChunks();
  EXPECT_EQ(Mask(masker_, strict, 20ms, /*fall_back=*/false).status().code(),
            StatusCode::kDeadlineExceeded);
  daemon_.process->Resume();
  EXPECT_OK(ExpectMasked(ManyChunks(), 1min));
  // Each gives up at another point of the transfer.
  for (int timeout = 0; timeout < 12; ++timeout) {
    ExpectMasked(ManyChunks(), timeout * 1ms).IgnoreError();
  }
}

TEST_F(DaemonTest, AWrongIndexInTheLastChunkLeavesTheFirstAsItWas) {
  MaskCase test = ManyChunks();
  test.mask_of_row.resize(20);
  test.mask_of_row.back() = 20;
  const std::vector<uint8_t> before = test.memory;
  client::Masker masker(connection_);
  EXPECT_THAT(Mask(masker, test, kPatience, true).status(),
              StatusIs(StatusCode::kInvalidArgument, "row 19"));
  EXPECT_TRUE(test.memory == before);
}

TEST_F(DaemonTest, AWrongChunkIsRefusedAndTheStreamGoesOn) {
  client::AsyncStream stream(connection_, &v1::Masker::Stub::PrepareAsyncMask);
  const auto refusal = [&](auto spoil) {
    v1::MaskRequest request;
    v1::MaskJob& job = *request.mutable_job();
    job.set_dtype(v1::DTYPE_FLOAT16);
    job.set_rows(1);
    job.set_columns(2);
    job.set_mask_words(1);
    job.add_masks(1);
    request.set_logits("abcd");
    spoil(job);
    stream.Write(request);
    v1::MaskReply reply;
    EXPECT_OK(stream.Await(reply, client::Clock::now() + kPatience));
    EXPECT_EQ(reply.logits(), reply.has_refusal() ? "" : std::string("ab\x00\xfc", 4));
    return reply.refusal().message();
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(refusal([](auto& job) { job.set_columns(3); }), HasSubstr("are not 4 bytes"));
  EXPECT_THAT(refusal([](auto& job) { job.set_rows(INT32_MAX); }), HasSubstr("at most"));
  EXPECT_THAT(refusal([](auto& job) { job.clear_dtype(); }), HasSubstr("not type 0"));
  EXPECT_THAT(refusal([](auto& job) { job.set_mask_words(0); }), HasSubstr("masks of 0"));
  EXPECT_THAT(refusal([](auto& job) { job.add_mask_of_row(1); }), HasSubstr("names mask 1"));
  EXPECT_THAT(refusal([](auto& job) { job.add_d2t(0); }), HasSubstr("d2t has 1"));
  EXPECT_EQ(refusal([](auto&) {}), "");
}

TEST_F(DaemonTest, StreamsOfLogitsThatNobodyReadsHoldUpNeitherStepsNorOtherMasks) {
  using Stream = client::AsyncStream<v1::MaskRequest, v1::MaskReply>;
  v1::MaskRequest request;
  v1::MaskJob& job = *request.mutable_job();
  job.set_dtype(v1::DTYPE_FLOAT32);
  job.set_rows(1);
  job.set_columns(1 << 20);
  job.set_mask_words(1);
  job.add_masks(1);
  request.mutable_logits()->resize(4 << 20);
  std::deque<Stream> stalled;
  for (int i = 0; i < 6; ++i) {
    Stream& stream =
        stalled.emplace_back(connection_.Separate(), &v1::Masker::Stub::PrepareAsyncMask);
    for (int chunk = 0; chunk < 8; ++chunk) {
      if (stream.can_write()) stream.Write(request);
      if (!stream.Progress(client::Clock::now() + 100ms).ok()) break;
    }
  }
  client::Session session(connection_, "test");
  step_.Open(1, kLoop);
  step_.Draft(1, {.max_draft = 3, .mask_words = 1, .masks = std::vector<uint32_t>{1 << 13, 0}});
  ASSERT_OK(session.Send(step_, reply_, kPatience));
  EXPECT_THAT(reply_.drafts()[0].tokens, ::testing::ElementsAre(13));
  EXPECT_TRUE(reply_.drafts()[0].dead_end);
  MaskCase test = ManyChunks();
  client::Masker masker(connection_);
  EXPECT_OK(Mask(masker, test, kPatience, false).status());
}

}  // namespace
}  // namespace draftd::test
