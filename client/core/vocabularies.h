// The vocabularies that a client's grammars name. Each takes megabytes, so it is kept once, and
// sent only with an open that the daemon could not take without it.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {

class Vocabularies {
 public:
  struct Entry {
    std::string_view unsent() const { return sent ? std::string_view() : field; }

    std::string field;  // Serialised, as a part of an Open.
    bool sent = false;
  };

  // Cuts any vocabulary out of a serialised Open, and keeps it in place of any with that id.
  // Returns the one that the Open's grammar names, or null. It lasts as long as this.
  Entry* TakeFrom(std::string& open) {
    WireReader in(open);
    for (size_t begin = 0; in.Next(); begin = open.size() - in.rest().size()) {
      if (in.field() != field::Open::kVocabulary) continue;
      const size_t end = open.size() - in.rest().size();
      const std::string_view given = std::string_view(open).substr(begin, end - begin);
      Entry& entry = entries_[std::string(FieldIn(in.bytes(), field::Vocabulary::kId).bytes())];
      if (entry.field != given) entry = {std::string(given)};
      open.erase(begin, end - begin).shrink_to_fit();
      break;
    }
    const std::string_view grammar = FieldIn(open, field::Open::kGrammar).bytes();
    const auto found = entries_.find(FieldIn(grammar, field::Grammar::kVocabularyId).bytes());
    return grammar.empty() || found == entries_.end() ? nullptr : &found->second;
  }

  void MarkUnsent() {
    for (auto& [id, entry] : entries_) entry.sent = false;
  }

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace draftd::client::core
