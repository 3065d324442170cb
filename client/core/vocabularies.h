// The vocabularies that a client's grammars name. Each takes megabytes, so it is kept once, and
// sent only with an open that the daemon could not take without it.
#pragma once

#include <map>
#include <string>
#include <string_view>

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
  Entry* TakeFrom(std::string& open);

  void MarkUnsent() {
    for (auto& [id, entry] : entries_) entry.sent = false;
  }

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace draftd::client::core
