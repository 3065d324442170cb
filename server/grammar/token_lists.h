// A vocabulary's tokens, arranged so that a schema's masks are quick to make.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kernels/batch/token.h"

namespace draftd::grammar {

// Tokens in the order of their texts, which is a trie laid flat.
struct TokenTrie {
  struct Entry {
    const std::pair<Token, std::string>* token;
    int32_t sibling;  // The next entry that shares no more than this one does.
    int16_t shared;   // How many bytes it begins with as the entry before it does.
    uint8_t branch;   // The byte after those. One that repeats a text shares all but its last byte.
  };

  TokenTrie() = default;
  explicit TokenTrie(std::span<const std::pair<Token, std::string>* const> sorted);

  std::vector<Entry> entries;
};

// Most tokens may come in most strings, so those need not be tried one by one.
struct TokenLists {
  struct Length {
    int32_t characters;  // One that it only begins counts too.
    Token token;
  };

  // `sorted` is in the order of its texts, and must outlive this.
  TokenLists(std::span<const std::pair<Token, std::string>> sorted, int32_t mask_words);

  TokenTrie all;
  // Of the tokens that may come between two characters of a string: those that end the string, and
  // those that stay in it. The latter stand both as a mask and by their lengths, the longest first.
  TokenTrie closing;
  std::vector<uint32_t> staying;
  std::vector<Length> lengths;
};

}  // namespace draftd::grammar
