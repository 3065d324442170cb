// The interface to a request's index, whatever its kind: what a policy looks things up in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/batch/row.h"

namespace draftd {

// An index follows a text that only grows. Each step calls PrepareRow, runs the batch, and calls
// ApplyResult. Not thread-safe.
class TextIndex {
 public:
  virtual ~TextIndex() = default;

  // How many tokens of the text it covers.
  virtual int32_t indexed() const = 0;
  virtual size_t bytes() const = 0;
  // Whether it would work better if it were built again for its present text.
  virtual bool outgrown() const { return false; }

  // Makes room for a batch to extend it to the row's length, and points the row at it.
  virtual absl::Status PrepareRow(Row& row, Outcome& outcome) = 0;
  // Notes how far the batch extended it.
  virtual void ApplyResult(const Row& row, const Outcome& outcome) = 0;

  virtual absl::StatusOr<std::unique_ptr<TextIndex>> Clone() const = 0;
};

}  // namespace draftd
