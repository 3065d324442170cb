#include "base/escape.h"

#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace draftd {

std::string Escaped(absl::string_view text) {
  const std::string quoted = fmt::format("{:?}", fmt::string_view(text.data(), text.size()));
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace draftd
