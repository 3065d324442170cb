#include "client/draftctl/grammar.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/sha256.h"
#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/vocabulary.h"
#include "client/trace/text_file.h"

namespace draftd::ctl {

absl::StatusOr<v1::Open> GrammarSettings(const GrammarFlags& flags) {
  DRAFTD_ASSIGN_OR_RETURN(TokenTexts tokens, ReadTokenTexts(flags.vocabulary));
  v1::Open open;
  v1::Vocabulary& vocabulary = *open.mutable_vocabulary();
  for (const int32_t token : flags.end_tokens) {
    // A .tiktoken file leaves special tokens out.
    if (token >= std::ssize(tokens.texts)) DRAFTD_RETURN_IF_ERROR(tokens.Set(token, ""));
    vocabulary.add_end_tokens(token);
  }
  vocabulary.mutable_control_tokens()->Add(tokens.control_tokens.begin(),
                                           tokens.control_tokens.end());
  vocabulary.set_encoding(tokens.encoding);
  vocabulary.set_size(static_cast<int32_t>(tokens.texts.size()));
  for (const std::string& text : tokens.texts) {
    vocabulary.add_lengths(static_cast<int32_t>(text.size()));
    vocabulary.mutable_text()->append(text);
  }
  vocabulary.set_id(Sha256(vocabulary.SerializeAsString()));
  v1::Grammar& grammar = *open.mutable_grammar();
  grammar.set_vocabulary_id(vocabulary.id());
  v1::Grammar::Whitespace whitespace = {};
  v1::Grammar::Whitespace_Parse("WHITESPACE_" + absl::AsciiStrToUpper(flags.whitespace),
                                &whitespace);
  grammar.set_whitespace(whitespace);
  DRAFTD_RETURN_IF_ERROR(
      SetTokens("--start-after", flags.start_after, grammar.mutable_start_after()));
  return open;
}

absl::Status ReadSource(const std::string& path, std::string& source) {
  return trace::ForEachLine(path, [&](int64_t /*number*/, absl::string_view line) {
    absl::StrAppend(&source, line, "\n");
    return absl::OkStatus();
  });
}

}  // namespace draftd::ctl
