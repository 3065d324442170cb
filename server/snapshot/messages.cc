#include "server/snapshot/messages.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/sha256.h"
#include "server/core/checks.h"

namespace draftd {

static_assert(StoredLine::kTokens == blend::kLineTokens && StoredLine::kSeparator == kSeparator);

StoredLine ToStored(const blend::Line& line) {
  StoredLine stored = {.indexed = line.tag == blend::kContextTag ? 0U : 1U};
  std::ranges::copy(line.tokens, stored.tokens);
  return stored;
}

blend::Line FromStored(const StoredLine& stored) {
  static_assert(blend::kContextTag == 0 && blend::kDocumentTag == 1);
  blend::Line line = {.tag = stored.indexed};
  std::ranges::copy(stored.tokens, line.tokens);
  return line;
}

std::string HashOf(const CorpusName& name) {
  return Sha256(absl::StrCat(name.first.size(), ":", name.first, name.second));
}

v1::LoadRequest NamesOf(const CorpusKey& key) {
  v1::LoadRequest message;
  message.set_name(key.name);
  message.set_tokenizer_id(key.tokenizer_id);
  message.set_tenant(key.tenant);
  return message;
}

absl::Status WriteMessages(const CorpusCopy& corpus, const CorpusSink& sink) {
  v1::LoadRequest first = NamesOf(corpus.key);
  first.set_may_expire(corpus.version.may_expire);
  LinesToMessages messages(std::move(first), sink);
  for (uint64_t number = corpus.text.begin(); number < corpus.text.end(); ++number) {
    DRAFTD_RETURN_IF_ERROR(messages.Add(ToStored(corpus.text.line(number))));
  }
  return messages.Finish();
}

absl::Status LoadAssembler::Take(const v1::LoadRequest& message) {
  if (!load_) {
    DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, caller_.TenantFor(message.tenant()));
    DRAFTD_ASSIGN_OR_RETURN(
        load_, store_.BeginLoad({message.name(), message.tokenizer_id(), tenant}, restoring_));
    vocab_size_ = VocabSizeOrAny(message.vocab_size());
    may_expire_ = message.may_expire();
  }
  for (const v1::Document& document : message.documents()) {
    ++documents_;
    const absl::Status status = load_->Add({.context = Column(document.context()),
                                            .tokens = Column(document.tokens()),
                                            .continues = Continues(document)},
                                           vocab_size_);
    if (!status.ok()) {
      return {status.code(), absl::StrCat("document ", documents_, ": ", status.message())};
    }
    last_document_tokens_ = document.tokens().size();
  }
  return absl::OkStatus();
}

// Stored as a document of its own it would take one more line, and a full corpus would not fit its
// bound again.
bool LoadAssembler::Continues(const v1::Document& document) const {
  if (last_document_tokens_ < kLongestDocument) return false;
  const blend::Line& last = load_->text().line(load_->text().end() - 1);
  return std::ranges::equal(std::span(last.tokens).subspan(1), document.context());
}

}  // namespace draftd
