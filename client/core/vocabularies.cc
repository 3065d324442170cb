#include "client/core/vocabularies.h"

#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {
namespace {

std::string_view BytesIn(std::string_view message, uint64_t field) {
  std::string_view bytes;
  for (WireReader in(message); in.Next();) {
    if (in.field() == field) bytes = in.bytes();
  }
  return bytes;
}

}  // namespace

Vocabularies::Entry* Vocabularies::TakeFrom(std::string& open) {
  WireReader in(open);
  for (size_t begin = 0; in.Next(); begin = open.size() - in.rest().size()) {
    if (in.field() != field::Open::kVocabulary) continue;
    const size_t end = open.size() - in.rest().size();
    const std::string_view given = std::string_view(open).substr(begin, end - begin);
    Entry& entry = entries_[std::string(BytesIn(in.bytes(), field::Vocabulary::kId))];
    if (entry.field != given) entry = {std::string(given)};
    open.erase(begin, end - begin).shrink_to_fit();
    break;
  }
  const std::string_view grammar = BytesIn(open, field::Open::kGrammar);
  const auto found = entries_.find(BytesIn(grammar, field::Grammar::kVocabularyId));
  return grammar.empty() || found == entries_.end() ? nullptr : &found->second;
}

}  // namespace draftd::client::core
