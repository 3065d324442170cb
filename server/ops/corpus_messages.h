// A corpus as a series of LoadRequests, the form that it takes in a load, an export and a snapshot.
#pragma once

#include <memory>
#include <optional>

#include "proto/corpus_file.h"
#include "server/engine/corpus/store.h"

namespace draftd::ops {

absl::Status WriteMessages(const CorpusImage& image, const CorpusSink& sink);

// Takes one series into a store. After an error it can only be destroyed. Not thread-safe.
class CorpusLoader {
 public:
  // The store and the caller must outlive this.
  CorpusLoader(CorpusStore& store, const Caller& caller, Fit fit = Fit::kRoomy)
      : store_(store), caller_(caller), options_{.fit = fit} {}

  // A message with `commit` adds all the documents to the corpus.
  absl::Status Take(const v1::LoadRequest& message);

  // Of the first message, and of the last.
  const CorpusName& name() const { return name_; }
  const std::optional<CorpusInfo>& committed() const { return committed_; }

 private:
  CorpusStore& store_;
  const Caller& caller_;
  LoadOptions options_;
  CorpusName name_;
  std::shared_ptr<CorpusStore::Load> load_;
  int64_t vocab_size_ = 0;
  int64_t documents_ = 0;
  std::optional<CorpusInfo> committed_;
};

}  // namespace draftd::ops
