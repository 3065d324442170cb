#include "client/draftctl/trial_corpus.h"

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"

namespace draftd::ctl {

std::vector<uint64_t> DefaultCorpusSizes(std::span<const trace::Document> documents) {
  uint64_t all = 0;
  for (const trace::Document& document : documents) all += document.tokens.size();
  return {0, all / 64, all / 16, all / 4, all};
}

absl::StatusOr<std::unique_ptr<TrialCorpus>> TrialCorpus::Load(
    const GlobalFlags& global, const VocabularyFlags& vocabulary,
    std::span<const trace::Document> documents, uint64_t tokens) {
  size_t first = documents.size();
  for (; first > 0 && documents[first - 1].tokens.size() <= tokens; --first) {
    tokens -= documents[first - 1].tokens.size();
  }
  std::unique_ptr<TrialCorpus> corpus(new TrialCorpus(global));
  corpus->info_.set_name(absl::StrCat("replay-", absl::Hex(RandomId())));
  if (first == documents.size()) return corpus;
  client::CorpusLoad load = BeginLoad(global, corpus->info_.name(), vocabulary);
  for (const trace::Document& document : documents.subspan(first)) {
    DRAFTD_RETURN_IF_ERROR(load.Add(document.context, document.tokens));
  }
  DRAFTD_ASSIGN_OR_RETURN(corpus->info_, load.Commit());
  return corpus;
}

// An empty one that nothing has published to was never made.
TrialCorpus::~TrialCorpus() {
  Connect(global_).DropCorpus(info_.name(), global_.tenant).IgnoreError();
}

}  // namespace draftd::ctl
