#include "client/trace/text_file.h"

#include <lzma.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/escape.h"
#include "base/status_macros.h"

namespace draftd::trace {
namespace {

using BlockHandler = std::function<absl::Status(absl::string_view)>;

constexpr size_t kBlockBytes = 1 << 16;
constexpr absl::string_view kXzMagic("\xFD\x37zXZ\0", 6);
constexpr char kDamaged[] = "it is damaged or cut short";

absl::Status CannotRead(const std::string& path, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("cannot read ", Escaped(path), ": ", cause));
}

// zlib passes on a file that is not its own as it is. The last block is empty.
absl::Status ForEachBlock(const std::string& path, const BlockHandler& handle) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return CannotRead(path, std::strerror(errno));
  std::string block(kBlockBytes, '\0');
  for (int size = 1; size > 0;) {
    size = gzread(file.get(), block.data(), kBlockBytes);
    int error = Z_OK;
    gzerror(file.get(), &error);
    if (error != Z_OK) return CannotRead(path, error == Z_ERRNO ? std::strerror(errno) : kDamaged);
    DRAFTD_RETURN_IF_ERROR(handle({block.data(), static_cast<size_t>(size)}));
  }
  return absl::OkStatus();
}

absl::Status ForEachTextBlock(const std::string& path, const BlockHandler& handle) {
  lzma_stream xz = LZMA_STREAM_INIT;
  const std::unique_ptr<lzma_stream, void (*)(lzma_stream*)> end_xz(&xz, lzma_end);
  bool first = true;
  std::string text;  // Empty unless the file is in xz's format.
  return ForEachBlock(path, [&](absl::string_view block) -> absl::Status {
    if (std::exchange(first, false) && absl::StartsWith(block, kXzMagic)) {
      if (lzma_stream_decoder(&xz, UINT64_MAX, LZMA_CONCATENATED) != LZMA_OK) {
        return CannotRead(path, "there is no memory to decompress it");
      }
      text.resize(kBlockBytes);
    }
    if (text.empty()) return handle(block);
    xz.next_in = reinterpret_cast<const uint8_t*>(block.data());
    xz.avail_in = block.size();
    for (lzma_ret result = LZMA_OK; result == LZMA_OK && (xz.avail_in > 0 || block.empty());) {
      xz.next_out = reinterpret_cast<uint8_t*>(text.data());
      xz.avail_out = text.size();
      result = lzma_code(&xz, block.empty() ? LZMA_FINISH : LZMA_RUN);
      if (result != LZMA_OK && result != LZMA_STREAM_END) return CannotRead(path, kDamaged);
      DRAFTD_RETURN_IF_ERROR(handle({text.data(), text.size() - xz.avail_out}));
    }
    return absl::OkStatus();
  });
}

// With a byte-order mark or without one.
bool IsUtf16(absl::string_view start) {
  return absl::StartsWith(start, "\xFF\xFE") || absl::StartsWith(start, "\xFE\xFF") ||
         absl::StrContains(start.substr(0, 2), '\0');
}

}  // namespace

absl::Status ForEachLine(const std::string& path,
                         const std::function<absl::Status(int64_t, absl::string_view)>& handle) {
  std::string line;
  int64_t number = 0;
  const auto end_line = [&]() -> absl::Status {
    if (++number == 1 && IsUtf16(line)) {
      return CannotRead(path, "it is in UTF-16, or is not text; save it as UTF-8");
    }
    const absl::string_view text =
        absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF"));
    if (!text.empty()) DRAFTD_RETURN_IF_ERROR(handle(number, text));
    line.clear();
    return absl::OkStatus();
  };
  DRAFTD_RETURN_IF_ERROR(ForEachTextBlock(path, [&](absl::string_view block) -> absl::Status {
    for (size_t end = 0; (end = block.find('\n')) != absl::string_view::npos;) {
      line.append(block.data(), end);
      block.remove_prefix(end + 1);
      DRAFTD_RETURN_IF_ERROR(end_line());
    }
    line.append(block.data(), block.size());
    return absl::OkStatus();
  }));
  return end_line();
}

absl::StatusOr<std::string> ReadDecompressed(const std::string& path) {
  std::string bytes;
  DRAFTD_RETURN_IF_ERROR(ForEachTextBlock(path, [&](absl::string_view block) {
    bytes.append(block.data(), block.size());
    return absl::OkStatus();
  }));
  return bytes;
}

}  // namespace draftd::trace
