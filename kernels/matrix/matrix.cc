#include "kernels/matrix/matrix.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {

Matrix::Matrix(const MatrixView& view, std::function<void()> release)
    : view_(view), release_(new std::function<void()>(std::move(release))) {}

void Matrix::Releaser::operator()(std::function<void()>* release) const {
  (*std::unique_ptr<std::function<void()>>(release))();
}

absl::StatusOr<Matrix> Matrix::OnHost(Dtype dtype, int64_t rows, int64_t columns) {
  MatrixView view = MatrixView::Dense(nullptr, dtype, rows, columns);
  DRAFTD_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(view, "a matrix"));
  view.data = static_cast<std::byte*>(std::malloc(extent.end + 1));
  if (view.data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot allocate ", extent.end, " bytes"));
  }
  return Matrix(view, [data = view.data] { std::free(data); });
}

absl::StatusOr<Matrix> Matrix::FromDlpack(DLManagedTensor* tensor) {
  DRAFTD_ASSIGN_OR_RETURN(const MatrixView view, draftd::FromDlpack(tensor->dl_tensor));
  return Matrix(view, [tensor] {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  });
}

DLManagedTensor* Matrix::ToDlpack() && {
  struct Exported {
    Matrix matrix;
    BorrowedTensor borrowed{matrix.view()};
    DLManagedTensor managed = {*borrowed, this, [](DLManagedTensor* self) {
                                 delete static_cast<Exported*>(self->manager_ctx);
                               }};
  };
  return &(new Exported{std::move(*this)})->managed;
}

}  // namespace draftd
