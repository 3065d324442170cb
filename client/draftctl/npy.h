// NumPy's .npy files, of the types that masking uses.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/matrix/matrix.h"

namespace draftd::ctl {

struct Npy {
  Matrix matrix;  // Dense. An array of one dimension is one row; of three, its first two are rows.
  std::string descr;  // As the file has them, for writing one like it.
  std::string shape;
};

// Takes float32, float16, int32 and uint32 in either byte order, and C or Fortran order. NumPy has
// no bfloat16, so any other type of 2 bytes that is not a float (V2, int16, uint16) is read as it.
absl::StatusOr<Npy> ReadNpy(const std::string& path);

// Replaces the file whole, or not at all.
absl::Status WriteNpy(const Npy& npy, const std::string& path);

}  // namespace draftd::ctl
