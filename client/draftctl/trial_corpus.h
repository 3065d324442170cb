// Corpora of chosen sizes, made from one file, for showing what more memory would buy.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/draftctl/commands.h"
#include "client/trace/token_files.h"
#include "draftd/connection.h"

namespace draftd::ctl {

// Zero, all the documents' tokens, and a quarter, a sixteenth and a sixty-fourth of them; rising.
std::vector<uint64_t> DefaultCorpusSizes(std::span<const trace::Document> documents);

// A corpus with a random name, which is dropped when this is destroyed.
class TrialCorpus {
 public:
  // Loads as many of the last documents as have `tokens` tokens or fewer in all. Those are the ones
  // that a corpus of that size would have kept.
  static absl::StatusOr<std::unique_ptr<TrialCorpus>> Load(
      const GlobalFlags& global, const VocabularyFlags& vocabulary,
      std::span<const trace::Document> documents, uint64_t tokens);
  ~TrialCorpus();

  // As the load left it.
  const v1::CorpusInfo& info() const { return info_; }

 private:
  explicit TrialCorpus(const GlobalFlags& global) : global_(global) {}

  const GlobalFlags& global_;
  v1::CorpusInfo info_;
};

}  // namespace draftd::ctl
