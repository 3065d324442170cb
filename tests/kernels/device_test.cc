// Buffers, the memory budget and the choice of back end.
#include "tests/support/kernel_test.h"

namespace draftd::test {
namespace {

using absl::StatusCode;

TEST(MemoryBudgetTest, KeepsAnEighthForLiveWork) {
  MemoryBudget budget(800);
  const auto first = budget.Take(700, MemoryBudget::Purpose::kNewWork);
  ASSERT_OK(first.status());
  EXPECT_THAT(budget.Take(1, MemoryBudget::Purpose::kNewWork).status(),
              StatusIs(StatusCode::kResourceExhausted, "of the 700 open to new requests: raise"));
  EXPECT_OK(budget.Take(100).status());
  EXPECT_FALSE(budget.Take(101).ok());
  EXPECT_FALSE(budget.Take(SIZE_MAX).ok());
  EXPECT_EQ(budget.used_bytes(), 700);
}

TEST(ChooseBackendTest, NamesWhatIsWrong) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:x"}) {
    EXPECT_THAT(ChooseBackend(name).status(),
                StatusIs(StatusCode::kInvalidArgument, "is not auto"));
  }
  EXPECT_THAT(ChooseBackend("cuda:999").status(),
              StatusIs(StatusCode::kFailedPrecondition, "no usable CUDA GPU"));
}

TEST(ChooseBackendTest, AutoTakesTheGpuIfThereIsOne) {
  const BackendChoice choice = ChooseBackend("auto").value();
  const bool gpu = ChooseBackend("cuda").ok();
  EXPECT_THAT(choice.backend->name(), ::testing::StartsWith(gpu ? "cuda:0" : "cpu"));
  EXPECT_THAT(choice.reason, ::testing::HasSubstr(gpu ? "GPU is present" : "no usable CUDA GPU"));
}

using BufferTest = KernelTest;

TEST_P(BufferTest, KeepsItsContentsAndItsChargeThroughGrowthAndRefusal) {
  MemoryBudget budget(1 << 20);
  const Tokens text = {1, 2, 3, 4, 1};
  {
    auto buffer = Buffer<Token>::Upload({&backend().memory(), &budget}, text, text.size()).value();
    ASSERT_OK(buffer.Reserve(50000));
    EXPECT_THAT(buffer.Reserve(1 << 20), StatusIs(StatusCode::kResourceExhausted, "memory budget"));
    const Buffer<Token> clone = buffer.Clone().value();
    EXPECT_GE(clone.capacity(), 50000);
    EXPECT_EQ(budget.used_bytes(), buffer.bytes() + clone.bytes());

    Work work;
    AddRow(
        work,
        {.text = clone.data(), .stored = 5, .length = 5, .max_draft = 4, .method = Method::kScan},
        text);
    RunAlone(work);
    EXPECT_EQ(DraftOf(work, 0), (Tokens{2, 3, 4, 1}));
  }
  EXPECT_EQ(budget.used_bytes(), 0);
}

ON_EVERY_BACKEND(BufferTest);

}  // namespace
}  // namespace draftd::test
