// Many masks in little memory. A grammar's masks come in a few families, such as those inside a
// string, so each is kept as the words in which it differs from one that is kept whole.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/batch/token.h"

namespace draftd::grammar {

struct MaskTable {
  struct Change {
    uint32_t place;
    uint32_t word;
  };
  struct Entry {
    uint32_t whole_begin;
    uint32_t changes_begin;
    uint32_t change_count;
  };

  // Masks are numbered from 0, and all have one width.
  void Add(std::span<const uint32_t> mask);
  void Fill(size_t number, std::span<uint32_t> mask) const;
  bool Allows(size_t number, Token token) const;
  size_t bytes() const {
    return wholes.size() * sizeof(uint32_t) + changes.size() * sizeof(Change) +
           entries.size() * sizeof(Entry);
  }

  std::vector<uint32_t> wholes;  // End to end.
  std::vector<Change> changes;
  std::vector<Entry> entries;
};

}  // namespace draftd::grammar
