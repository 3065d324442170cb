// How data that belongs to no one request, such as a corpus, takes part in a batch.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/backend/work.h"

namespace draftd {

// What the shared sources of one batch add to it.
struct SharedWork {
  uint64_t batch_number = 0;
  size_t feed_allowance = 0;                      // How many more feeds the batch will take.
  Work work;                                      // Feeds only.
  std::vector<std::shared_ptr<const void>> held;  // Kept alive until the batch has run.
};

// Thread-safe.
class SharedSource {
 public:
  virtual ~SharedSource() = default;

  // Points `rows` at the source as it is now, and may add feeds, which bring its copy on the back
  // end up to date. It is called just before the batch runs, once for each use in the batch.
  virtual void Join(SharedWork& batch, std::span<Row> rows) = 0;
  // Says that a batch failed, so its feeds may have run only in part.
  virtual void OnFeedsFailed() = 0;
};

// A step's need for a source: to draft from it, or only to have it brought up to date.
struct SourceUse {
  std::shared_ptr<SharedSource> source;
  // The rows that draft from it, if any do.
  size_t row_begin = 0;
  size_t row_end = 0;
};

}  // namespace draftd
