// The mask kernels, and the maskers over them.
#include "kernels/mask/dispatch.h"
#include "tests/support/mask_case.h"
#include "tests/support/mask_runner.h"

namespace draftd::test {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class MaskTest : public BackendTest {
 protected:
  // Runs the kernel on a copy of all the case's memory, and copies it back.
  static void ExpectExact(MaskCase& test, bool by_pointers = false) {
    const MaskCase::Result expected = test.Expected();
    MaskRunner runner(GetParam());
    mask::Job job = test.job();
    uint8_t* const memory = runner.Put(test.memory);
    job.logits.data = reinterpret_cast<std::byte*>(memory + test.offset);
    job.masks.data = reinterpret_cast<std::byte*>(runner.Put(test.masks));
    job.mask_of_row = runner.Put(test.mask_of_row);
    job.d2t = runner.Put(test.d2t);
    std::vector<uint8_t> has_allowed(job.logits.rows);
    job.has_allowed = runner.Put(has_allowed);
    if (by_pointers) {
      job.logit_rows = PointersFor(job.logits, runner);
      job.mask_rows = PointersFor(job.masks, runner);
    }
    ASSERT_OK(runner.Apply(job));
    runner.Copy(test.memory.data(), memory, test.memory.size());
    runner.Copy(has_allowed.data(), job.has_allowed, has_allowed.size());
    ASSERT_TRUE(test.memory == expected.memory);
    std::vector<uint8_t> expected_flags(has_allowed.size(), 1);
    for (const int32_t row : expected.empty_rows) expected_flags[row] = 0;
    ASSERT_EQ(has_allowed, expected_flags);
  }

  static void** PointersFor(MatrixView& view, MaskRunner& runner) {
    std::vector<void*> rows(view.rows);
    for (int64_t row = 0; row < view.rows; ++row) rows[row] = view.Row(row);
    view.data = nullptr;
    view.row_stride = 0;
    return runner.Put(rows);
  }
};
ON_EVERY_BACKEND(MaskTest);

TEST_P(MaskTest, RandomJobsMatchTheDefinition) {
  for (int seed = 0; seed < 600; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    MaskCase test = MaskCase::Random(random);
    ASSERT_NO_FATAL_FAILURE(ExpectExact(test, seed % 4 == 0));
  }
}

TEST_P(MaskTest, LargeJobsOfOddWidthMatchAtEveryDensity) {
  std::mt19937_64 random(1);
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kBfloat16}) {
    for (const double allowed : {0.0, 0.00001, 0.01, 0.5, 0.93, 0.99, 1.0}) {
      MaskCase test(dtype, 33, 50'257, 1571);
      test.FillMasks(allowed, random);
      ASSERT_NO_FATAL_FAILURE(ExpectExact(test, allowed == 0.93));
    }
  }
}

TEST_P(MaskTest, MoreRowsThanAGridIsHighAreAllMasked) {
  std::mt19937_64 random(2);
  MaskCase test(Dtype::kFloat16, 70'000, 5, 1);
  test.FillMasks(0.3, random);
  ExpectExact(test);
}

TEST_P(MaskTest, RowsMayLieMoreThanTwoToThe31ElementsApart) {
  MaskCase test(Dtype::kBfloat16, 2, 1001, 32);
  test.Allow(0, {3});
  test.Allow(1, {1000});
  MaskRunner runner(GetParam());
  mask::Job far = test.job();
  const MatrixView near = far.logits;
  far.logits.row_stride = (int64_t{1} << 31) + 3;
  far.logits.data = runner.Allocate(ExtentOf(far.logits, "logits").value().end);
  far.masks.data = reinterpret_cast<std::byte*>(runner.Put(test.masks));
  for (const int row : {0, 1}) runner.Copy(far.logits.Row(row), near.Row(row), near.row_bytes());
  ASSERT_OK(runner.Apply(far));
  for (const int row : {0, 1}) runner.Copy(near.Row(row), far.logits.Row(row), near.row_bytes());
  EXPECT_THAT(test.Live(0), ElementsAre(3));
  EXPECT_THAT(test.Live(1), ElementsAre(1000));
}

TEST_P(MaskTest, ColumnsPastTheVocabularyDieWhateverTheirBitsSay) {
  MaskCase test(Dtype::kFloat32, 1, 72, 2);
  test.vocab_size = 40;
  test.masks = {0x00000002, 0xffffff00};
  ExpectExact(test);
  EXPECT_THAT(test.Live(0), ElementsAre(1));
}

TEST_P(MaskTest, SlicedLogitsAndMasksKeepTheirRowsAndGaps) {
  MaskCase test(Dtype::kBfloat16, 3, 37, 2);
  test.Lay(48, 1, 1);
  test.mask_stride = 4;
  test.masks.assign(12, ~0U);
  for (const int row : {0, 1, 2}) test.Allow(row, {33 + row});
  ExpectExact(test);
  for (const int row : {0, 1, 2}) EXPECT_THAT(test.Live(row), ElementsAre(33 + row));
}

TEST_P(MaskTest, RowsTakeTheMaskThatTheMapNamesOrAreLeftAlone) {
  MaskCase test(Dtype::kFloat32, 4, 32, 1);
  test.masks = {1 << 5, 1 << 6};
  test.mask_of_row = {-1, 1, -1, 0};
  ExpectExact(test);
  EXPECT_THAT(test.Live(3), ElementsAre(5));
  EXPECT_THAT(test.Live(1), ElementsAre(6));
  EXPECT_EQ(test.Live(0).size() + test.Live(2).size(), 64);
}

TEST_P(MaskTest, EachTypeGetsItsOwnMinusInfinityEvenOverANan) {
  for (const auto& [dtype, minus_infinity] : {std::pair{Dtype::kFloat32, 0xff800000U},
                                              {Dtype::kFloat16, 0xfc00U},
                                              {Dtype::kBfloat16, 0xff80U}}) {
    MaskCase test(dtype, 1, 32, 1);
    test.masks = {0x80000000};
    std::memset(&test.memory[test.offset], 0xff, 4);
    const uint32_t kept = test.At(0, 31);
    ExpectExact(test);
    EXPECT_EQ(test.At(0, 31), kept);
    for (int column = 0; column < 31; ++column) EXPECT_EQ(test.At(0, column), minus_infinity);
  }
}

TEST_P(MaskTest, MaskerTakesHostJobsOfAnyLayout) {
  const auto backend = NewBackend();
  const auto masker = backend->NewMasker();
  for (int seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    MaskCase test = MaskCase::Random(random);
    const MaskCase::Result expected = test.Expected();
    mask::Job job = test.job();
    const mask::EmptyRows empty_rows(job);
    ASSERT_OK(masker->Apply(job));
    ASSERT_TRUE(test.memory == expected.memory);
    ASSERT_EQ(empty_rows.List(), expected.empty_rows);
  }
}

TEST_P(MaskTest, WrongJobsAreRefusedByNameAndWriteNothing) {
  const auto backend = NewBackend();
  const auto masker = backend->NewMasker();
  MaskCase test(Dtype::kFloat16, 4, 64, 2);
  test.masks.assign(8, 0);
  const auto refused = [&](const std::string& cause, auto spoil) {
    mask::Job job = test.job();
    spoil(job);
    EXPECT_THAT(masker->Apply(job), StatusIs(StatusCode::kInvalidArgument, cause));
    for (int row = 0; row < 4; ++row) EXPECT_EQ(test.Live(row).size(), 64) << cause;
  };
  const int32_t past[] = {0, 1, 2, 4};
  const int32_t before[] = {0, 1, 2, -2};
  refused("row 3 of logits names mask 4", [&](auto& job) { job.mask_of_row = past; });
  refused("names mask -2", [&](auto& job) { job.mask_of_row = before; });
  refused("not int32", [](auto& job) { job.logits.dtype = Dtype::kInt32; });
  refused("not type 9", [](auto& job) { job.logits.dtype = Dtype{9}; });
  refused("not float32", [](auto& job) { job.masks.dtype = Dtype::kFloat32; });
  refused("3 rows of masks for 4", [](auto& job) { job.masks.rows = 3; });
  refused("overlap", [](auto& job) { job.logits.row_stride = 63; });
  refused("aligned", [](auto& job) { ++job.logits.data; });
  refused("no data", [](auto& job) { job.masks.data = nullptr; });
  refused("side by side", [](auto& job) { job.masks.column_stride = 4; });
  refused("cannot have", [](auto& job) { job.logits.row_stride = INT64_MAX; });
  refused("cannot have -1", [](auto& job) { job.logits.rows = -1; });
  refused("1 words do not cover a vocabulary of 64", [](auto& job) {
    job.masks.columns = 1;
    job.vocab_size = 64;
  });
  refused("60 columns do not cover", [](auto& job) {
    job.logits.columns = 60;
    job.vocab_size = 64;
  });
  ASSERT_OK(masker->Apply(test.job()));
  EXPECT_THAT(test.Live(3), IsEmpty());
}

TEST(MaskDispatchTest, NamesAWidthThatItLacks) {
  const auto width = [](auto constant) { return absl::UnknownError(std::to_string(constant)); };
  EXPECT_THAT((mask::DispatchWidth<1, 4>(4, width)), StatusIs(StatusCode::kUnknown, "4"));
  EXPECT_THAT((mask::DispatchWidth<1, 4>(3, width)), StatusIs(StatusCode::kInvalidArgument, "3"));
}

}  // namespace
}  // namespace draftd::test
