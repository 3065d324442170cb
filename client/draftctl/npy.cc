#include "client/draftctl/npy.h"

#include <re2/re2.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/escape.h"
#include "base/files.h"
#include "base/status_macros.h"

namespace draftd::ctl {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

// Takes the header off the front of `file`.
absl::StatusOr<std::string> TakeHeader(absl::string_view& file) {
  if (!absl::ConsumePrefix(&file, kMagic) || file.size() < 6 || file[0] < 1 || file[0] > 3) {
    return absl::InvalidArgumentError("not a .npy file");
  }
  const size_t length_bytes = file[0] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + 2, length_bytes);
  const std::string header(file.substr(2 + length_bytes, length));
  file.remove_prefix(2 + length_bytes + header.size());
  return header;
}

absl::StatusOr<Dtype> ParseType(const std::string& descr) {
  static const std::map<std::string, Dtype> kTypes = {
      {"f4", Dtype::kFloat32},  {"f2", Dtype::kFloat16},  {"V2", Dtype::kBfloat16},
      {"u2", Dtype::kBfloat16}, {"i2", Dtype::kBfloat16}, {"i4", Dtype::kInt32},
      {"u4", Dtype::kInt32}};
  const auto found = kTypes.find(descr.substr(1));
  if (found != kTypes.end()) return found->second;
  return absl::InvalidArgumentError(absl::StrCat(
      "unsupported type ", Escaped(descr),
      ": it must be float32 (f4), float16 (f2) or bfloat16 (V2, i2 or u2) for logits, ",
      "or int32 (i4 or u4) for masks and d2t"));
}

absl::StatusOr<MatrixView> ParseLayout(Dtype dtype, const std::string& shape, bool fortran_order) {
  std::vector<int64_t> sizes;
  for (const absl::string_view text : absl::StrSplit(shape, ',', absl::SkipWhitespace())) {
    int32_t size = 0;
    if (!absl::SimpleAtoi(text, &size)) {
      return absl::InvalidArgumentError("a dimension is too large");
    }
    sizes.push_back(size);
  }
  if (sizes.empty() || sizes.size() > (fortran_order ? 2 : 3)) {
    return absl::InvalidArgumentError(absl::StrCat("shape (", shape, ") is not that of a matrix"));
  }
  sizes.insert(sizes.begin(), 3 - sizes.size(), 1);
  MatrixView view = MatrixView::Dense(nullptr, dtype, sizes[0] * sizes[1], sizes[2]);
  if (fortran_order) {
    view.row_stride = 1;
    view.column_stride = view.rows;
  }
  return view;
}

absl::StatusOr<Npy> ParseNpy(absl::string_view file) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string header, TakeHeader(file));
  Npy npy;
  std::string fortran_order;
  if (!RE2::PartialMatch(header, R"('descr': *'([^']+)')", &npy.descr) ||
      !RE2::PartialMatch(header, R"('fortran_order': *(True|False))", &fortran_order) ||
      !RE2::PartialMatch(header, R"('shape': *\(([0-9, ]*)\))", &npy.shape)) {
    return absl::InvalidArgumentError("the header does not describe a plain array");
  }
  DRAFTD_ASSIGN_OR_RETURN(const Dtype dtype, ParseType(npy.descr));
  DRAFTD_ASSIGN_OR_RETURN(MatrixView stored,
                          ParseLayout(dtype, npy.shape, fortran_order == "True"));
  DRAFTD_ASSIGN_OR_RETURN(const Extent extent, ExtentOf(stored, "the array"));
  if (extent.end != std::ssize(file) || extent.end == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are ", file.size(), " bytes of data for shape (", npy.shape, ")"));
  }
  stored.data = reinterpret_cast<std::byte*>(const_cast<char*>(file.data()));
  DRAFTD_ASSIGN_OR_RETURN(npy.matrix, Matrix::OnHost(dtype, stored.rows, stored.columns));
  CopyOnHost(stored, npy.matrix.view());
  if (npy.descr[0] != '>') return npy;
  npy.descr[0] = '<';
  std::byte* const data = npy.matrix.view().data;
  for (int64_t at = 0; at < extent.end; at += SizeOf(dtype)) {
    std::reverse(data + at, data + at + SizeOf(dtype));
  }
  return npy;
}

}  // namespace

absl::StatusOr<Npy> ReadNpy(const std::string& path) {
  DRAFTD_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  absl::StatusOr<Npy> npy = ParseNpy(file);
  if (npy.ok()) return npy;
  return absl::InvalidArgumentError(absl::StrCat(Escaped(path), ": ", npy.status().message()));
}

absl::Status WriteNpy(const Npy& npy, const std::string& path) {
  constexpr size_t kAlignment = 64;
  std::string header = absl::StrCat("{'descr': '", npy.descr,
                                    "', 'fortran_order': False, 'shape': (", npy.shape, "), }");
  const size_t preamble = kMagic.size() + 4;
  header.resize(RoundUp(preamble + header.size() + 1, kAlignment) - preamble, ' ');
  header.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  const MatrixView& view = npy.matrix.view();
  DRAFTD_ASSIGN_OR_RETURN(const auto file, NewFile::Create(path, 0600));
  DRAFTD_RETURN_IF_ERROR(
      file->Write(absl::StrCat(kMagic, absl::string_view(version_and_length, 4), header)));
  DRAFTD_RETURN_IF_ERROR(
      file->Write({reinterpret_cast<const char*>(view.data), static_cast<size_t>(view.bytes())}));
  return file->Commit();
}

}  // namespace draftd::ctl
