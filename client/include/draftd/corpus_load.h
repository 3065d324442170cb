// Adding documents to a corpus.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "draftd/connection.h"

namespace draftd::client {

// Streams any number of documents. The corpus gets all of them at Commit; if the load fails or is
// destroyed before that, it gets none. After an error every call returns that error. Not
// thread-safe.
class CorpusLoad {
 public:
  // `header` gives all but the documents. `timeout` is for the whole load.
  CorpusLoad(const Connection& connection, const v1::LoadRequest& header,
             std::chrono::seconds timeout);
  ~CorpusLoad();

  // `context` is the text before `tokens`, if they are part of a longer one. Its end is stored and
  // can be read, so it must not be a prompt. An error can be about an earlier document: it gives
  // that one's number, from 1.
  absl::Status Add(std::span<const int32_t> context, std::span<const int32_t> tokens);
  absl::StatusOr<v1::CorpusInfo> Commit();

 private:
  struct Call;
  std::unique_ptr<Call> call_;
};

}  // namespace draftd::client
