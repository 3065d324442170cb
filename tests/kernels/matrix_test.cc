// Matrices: their views, their passage through DLPack, and copies to and from a GPU.
#include "kernels/matrix/matrix.h"

#include <numeric>

#include "kernels/matrix/host_copier.h"
#include "tests/support/mask_case.h"
#include "tests/support/mask_runner.h"

namespace draftd::test {
namespace {

using absl::StatusCode;

TEST(MatrixTest, ASliceKeepsItsLayoutThroughDlpackAndIsReleasedOnce) {
  std::vector<int32_t> values(40);
  std::iota(values.begin(), values.end(), 0);
  MatrixView view = MatrixView::Dense(values.data(), Dtype::kInt32, 4, 3);
  view.row_stride = 10;
  view.column_stride = 2;
  int releases = 0;
  {
    DLManagedTensor* tensor = Matrix(view.Rows(2, 5), [&] { ++releases; }).ToDlpack();
    EXPECT_EQ(tensor->dl_tensor.shape[0], 2);
    EXPECT_EQ(tensor->dl_tensor.strides[0], 10);
    const Matrix matrix = Matrix::FromDlpack(tensor).value();
    std::vector<int32_t> dense(6);
    CopyOnHost(matrix.view(), MatrixView::Dense(dense.data(), Dtype::kInt32, 2, 3));
    EXPECT_THAT(dense, ::testing::ElementsAre(20, 22, 24, 30, 32, 34));
    EXPECT_EQ(releases, 0);
  }
  EXPECT_EQ(releases, 1);
}

TEST(MatrixTest, DlpackVectorsAreRowsAndWhatIsUnsupportedIsNamed) {
  uint16_t values[8] = {};
  int64_t shape[] = {5, 1, 1};
  DLTensor tensor = {values, kHost, 1, {kDLBfloat, 16, 1}, shape, nullptr, 2};
  const MatrixView view = FromDlpack(tensor).value();
  EXPECT_EQ(view.data, static_cast<void*>(values + 1));
  EXPECT_EQ(std::tuple(view.dtype, view.rows, view.columns), std::tuple(Dtype::kBfloat16, 1, 5));
  tensor.dtype = {kDLFloat, 64, 1};
  EXPECT_THAT(FromDlpack(tensor).status(), StatusIs(StatusCode::kInvalidArgument, "64 bits"));
  tensor.device.device_type = kDLROCM;
  EXPECT_THAT(FromDlpack(tensor).status(),
              StatusIs(StatusCode::kInvalidArgument, "device type 10"));
  tensor.ndim = 3;
  EXPECT_THAT(FromDlpack(tensor).status(), StatusIs(StatusCode::kInvalidArgument, "3 dimensions"));
}

class HostCopierTest : public BackendTest {};
ON_THE_GPU(HostCopierTest);

TEST_P(HostCopierTest, StridedRowsGoUpAndComeDownAcrossManyChunks) {
#ifdef DRAFTD_WITH_CUDA
  HostCopier copier;
  for (const int64_t columns : {7, 50'001, 300'001}) {
    MaskCase from(Dtype::kFloat32, 11, columns, 1);
    from.Lay(2 * columns + 1, 2, 3);
    MaskCase to(Dtype::kFloat32, 11, columns, 1);
    const Matrix gpu = Matrix::OnGpu(Dtype::kFloat32, 12, columns + 5).value();
    MatrixView part = gpu.view().Rows(1, 11);
    part.columns = columns;
    ASSERT_OK(copier.Upload(from.job().logits, part));
    ASSERT_OK(copier.Download(part, to.job().logits));
    for (int64_t i = 0; i < 11 * columns; ++i) {
      ASSERT_EQ(to.At(i % 11, i / 11), from.At(i % 11, i / 11));
    }
    EXPECT_THAT(copier.Download(gpu.view(), to.job().logits),
                StatusIs(StatusCode::kInvalidArgument, "like"));
  }
#endif
}

}  // namespace
}  // namespace draftd::test
