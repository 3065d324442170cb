// How a corpus is named.
#pragma once

#include <string>
#include <utility>

namespace draftd {

// A tenant, and a name within that tenant.
using CorpusName = std::pair<std::string, std::string>;

// Names a corpus, and says which vocabulary the caller's tokens are in.
struct CorpusKey {
  CorpusName full_name() const { return {tenant, name}; }

  std::string name;
  std::string tokenizer_id;
  std::string tenant;
};

}  // namespace draftd
