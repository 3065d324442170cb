// Turns a corpus into a series of LoadRequests, and back. That is the form that it takes in a load,
// an export, and a snapshot of version 1.
#pragma once

#include <memory>

#include "proto/corpus_file/lines.h"
#include "server/corpus/store.h"

namespace draftd {

// The form that a line has outside the daemon, where it belongs to no running request.
StoredLine ToStored(const blend::Line& line);
// It checks nothing.
blend::Line FromStored(const StoredLine& stored);

// For the name of a corpus's file or subject, since callers choose its own. In hexadecimal.
std::string HashOf(const CorpusName& name);

// The start of a corpus's first message.
v1::LoadRequest NamesOf(const CorpusKey& key);

absl::Status WriteMessages(const CorpusCopy& corpus, const CorpusSink& sink);

// Gathers one series into a load. After an error it can only be destroyed. Not thread-safe.
class LoadAssembler {
 public:
  // The store and the caller must outlive this. `restoring` is CorpusLoad's.
  LoadAssembler(CorpusStore& store, const Caller& caller, bool restoring = false)
      : store_(store), caller_(caller), restoring_(restoring) {}

  absl::Status Take(const v1::LoadRequest& message);

  // These two are known once it has taken a message. Committing the load is up to the caller.
  CorpusLoad& load() { return *load_; }
  bool may_expire() const { return may_expire_; }

 private:
  // Whether the document is the rest of a passage that WriteMessages has cut.
  bool Continues(const v1::Document& document) const;

  CorpusStore& store_;
  const Caller& caller_;
  const bool restoring_;
  std::shared_ptr<CorpusLoad> load_;
  bool may_expire_ = false;
  int64_t vocab_size_ = 0;
  int64_t documents_ = 0;
  size_t last_document_tokens_ = 0;
};

}  // namespace draftd
