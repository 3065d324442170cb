#include "kernels/matrix/view.h"

#include <algorithm>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"

namespace draftd {
namespace {

struct TypeInfo {
  Dtype dtype;
  DLDataType dlpack;
};
constexpr TypeInfo kTypes[] = {{Dtype::kFloat32, {kDLFloat, 32, 1}},
                               {Dtype::kFloat16, {kDLFloat, 16, 1}},
                               {Dtype::kBfloat16, {kDLBfloat, 16, 1}},
                               {Dtype::kInt32, {kDLInt, 32, 1}}};

absl::StatusOr<Dtype> TypeFromDlpack(DLDataType type) {
  // Grammar libraries differ on whether a mask's words have a sign.
  const int code = type.code == kDLUInt && type.bits == 32 ? int{kDLInt} : type.code;
  for (const TypeInfo& info : kTypes) {
    if (info.dlpack.code == code && info.dlpack.bits == type.bits && type.lanes == 1) {
      return info.dtype;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("unsupported DLPack type: code ", type.code, ", ",
                                                 type.bits, " bits, ", type.lanes, " lanes"));
}

}  // namespace

absl::StatusOr<MatrixView> FromDlpack(const DLTensor& tensor) {
  if (tensor.ndim != 1 && tensor.ndim != 2) {
    return absl::InvalidArgumentError(
        absl::StrCat("a tensor of ", tensor.ndim, " dimensions is not a matrix"));
  }
  const DLDeviceType place = tensor.device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA) {
    return absl::InvalidArgumentError(absl::StrCat("unsupported DLPack device type ", place));
  }
  const absl::StatusOr<Dtype> dtype = TypeFromDlpack(tensor.dtype);
  if (!dtype.ok()) return dtype.status();
  const int last = tensor.ndim - 1;
  MatrixView view =
      MatrixView::Dense(static_cast<std::byte*>(tensor.data) + tensor.byte_offset, *dtype,
                        last == 0 ? 1 : tensor.shape[0], tensor.shape[last], tensor.device);
  if (tensor.strides != nullptr) {
    view.row_stride = tensor.strides[0];
    view.column_stride = tensor.strides[last];
  }
  return view;
}

BorrowedTensor::BorrowedTensor(const MatrixView& view)
    : shape_{view.rows, view.columns},
      strides_{view.row_stride, view.column_stride},
      tensor_{.data = view.data,
              .device = view.device,
              .ndim = 2,
              .dtype = std::ranges::find(kTypes, view.dtype, &TypeInfo::dtype)->dlpack,
              .shape = shape_,
              .strides = strides_} {}

absl::StatusOr<Extent> ExtentOf(const MatrixView& view, const char* name) {
  DRAFTD_RETURN_IF_ERROR(StatusOf(FlawInLayout(view, name)));
  if (view.rows == 0 || view.columns == 0) return Extent{};
  Extent extent = {0, SizeOf(view.dtype)};
  for (const int64_t reach :
       {view.row_stride * (view.rows - 1), view.column_stride * (view.columns - 1)}) {
    (reach < 0 ? extent.begin : extent.end) += reach * SizeOf(view.dtype);
  }
  return extent;
}

void CopyOnHost(const MatrixView& from, const MatrixView& to) {
  const int64_t size = SizeOf(from.dtype);
  const int64_t run = from.column_stride == 1 && to.column_stride == 1 ? from.columns : 1;
  for (int64_t row = 0; row < from.rows; ++row) {
    for (int64_t column = 0; column < from.columns; column += run) {
      std::memcpy(to.Row(row) + column * to.column_stride * size,
                  from.Row(row) + column * from.column_stride * size, run * size);
    }
  }
}

}  // namespace draftd
