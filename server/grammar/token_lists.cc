#include "server/grammar/token_lists.h"

#include <algorithm>

#include "absl/strings/string_view.h"
#include "server/grammar/json_lexer.h"
#include "server/grammar/mask_bits.h"

namespace draftd::grammar {

TokenTrie::TokenTrie(std::span<const std::pair<Token, std::string>* const> sorted) {
  entries.reserve(sorted.size());
  std::vector<int32_t> open;  // The entries whose `sibling` is still to come.
  for (const auto* const token : sorted) {
    const std::string& text = token->second;
    const absl::string_view before =
        entries.empty() ? "" : absl::string_view(entries.back().token->second);
    const auto shared = static_cast<int16_t>(
        std::mismatch(text.begin(), text.end() - 1, before.begin(), before.end()).first -
        text.begin());
    const auto place = static_cast<int32_t>(entries.size());
    for (; !open.empty() && entries[open.back()].shared >= shared; open.pop_back()) {
      entries[open.back()].sibling = place;
    }
    open.push_back(place);
    entries.push_back(
        {token, static_cast<int32_t>(sorted.size()), shared, static_cast<uint8_t>(text[shared])});
  }
}

TokenLists::TokenLists(std::span<const std::pair<Token, std::string>> sorted, int32_t mask_words)
    : staying(mask_words) {
  std::vector<const std::pair<Token, std::string>*> every;
  std::vector<const std::pair<Token, std::string>*> closers;
  for (const auto& entry : sorted) {
    every.push_back(&entry);
    const auto& [token, text] = entry;
    JsonLexer lexer = JsonLexer::InString();
    JsonLexer::Result result = JsonLexer::kSymbol;
    int32_t characters = 0;
    const auto stays = [&](char byte) {
      characters += lexer.between_characters() ? 1 : 0;
      result = lexer.Take(byte);
      return result != JsonLexer::kIllegal && (lexer.unfinished() || lexer.between_characters());
    };
    if (std::ranges::all_of(text, stays)) {
      Allow(staying, token);
      lengths.push_back({characters, token});
    } else if (result != JsonLexer::kIllegal) {
      closers.push_back(&entry);
    }
  }
  std::ranges::sort(lengths, std::greater(), &Length::characters);
  all = TokenTrie(every);
  closing = TokenTrie(closers);
}

}  // namespace draftd::grammar
