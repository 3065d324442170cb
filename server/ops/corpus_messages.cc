#include "server/ops/corpus_messages.h"

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "server/engine/checks.h"

namespace draftd::ops {

absl::Status WriteMessages(const CorpusImage& image, const CorpusSink& sink) {
  constexpr size_t kMessageTokens = 1 << 16;
  v1::LoadRequest message;
  message.set_name(image.key.name);
  message.set_tokenizer_id(image.key.tokenizer_id);
  message.set_tenant(image.key.tenant);
  message.set_may_expire(image.may_expire);
  size_t tokens = 0;
  DRAFTD_RETURN_IF_ERROR(image.text.ForEachPassage([&](const Passage& passage) {
    v1::Document& document = *message.add_documents();
    document.mutable_context()->Assign(passage.context.begin(), passage.context.end());
    document.mutable_tokens()->Assign(passage.tokens.begin(), passage.tokens.end());
    tokens += passage.context.size() + passage.tokens.size();
    if (tokens < kMessageTokens) return absl::OkStatus();
    tokens = 0;
    return sink(std::exchange(message, {}));
  }));
  message.set_commit(true);
  return sink(message);
}

absl::Status CorpusLoader::Take(const v1::LoadRequest& message) {
  if (!load_) {
    DRAFTD_ASSIGN_OR_RETURN(const std::string tenant, caller_.TenantFor(message.tenant()));
    DRAFTD_ASSIGN_OR_RETURN(load_,
                            store_.BeginLoad({message.name(), message.tokenizer_id(), tenant}));
    name_ = {tenant, message.name()};
    vocab_size_ = VocabSizeOrAny(message.vocab_size());
    options_.may_expire = message.may_expire();
  }
  for (const v1::Document& document : message.documents()) {
    ++documents_;
    const absl::Status status =
        load_->Add({Column(document.context()), Column(document.tokens())}, vocab_size_);
    if (!status.ok()) {
      return {status.code(), absl::StrCat("document ", documents_, ": ", status.message())};
    }
  }
  if (message.commit()) {
    DRAFTD_ASSIGN_OR_RETURN(committed_, load_->Commit(options_));
  }
  return absl::OkStatus();
}

}  // namespace draftd::ops
