// A hash for text that callers choose, or that is secret.
#pragma once

#include <openssl/sha.h>

#include <string>

#include "absl/strings/escaping.h"

namespace draftd {

// In lower-case hexadecimal, as sha256sum prints it.
inline std::string Sha256(absl::string_view text) {
  char digest[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest));
  return absl::BytesToHexString({digest, sizeof(digest)});
}

}  // namespace draftd
