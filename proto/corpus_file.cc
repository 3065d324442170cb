#include "proto/corpus_file.h"

#define XXH_INLINE_ALL
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <xxhash.h>

#include <bit>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "proto/part_limit.h"

namespace draftd {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMagic = 0x632d647466617264;  // "draftd-c"
constexpr uint64_t kVersion = 1;
constexpr uint64_t kMaxMessageBytes = 16 << 20;

// The first two stand before the messages, and the second two before each of them.
struct Header {
  uint64_t magic;
  uint64_t version;
};
struct Frame {
  uint64_t bytes;
  uint64_t checksum;  // Seeded with the one before, so that no message can move or go missing.
};

template <typename T>
absl::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <typename T>
bool Read(std::istream& file, T& value) {
  return file.read(reinterpret_cast<char*>(&value), sizeof(value)).good();
}

bool Parse(const std::string& bytes, v1::LoadRequest& message) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  return CheckParts(*message.GetDescriptor(), bytes.size(), stream).ok() &&
         message.ParseFromString(bytes);
}

}  // namespace

absl::Status WriteCorpusFile(const std::string& path,
                             const std::function<absl::Status(const CorpusSink&)>& source) {
  DRAFTD_ASSIGN_OR_RETURN(const auto file, NewFile::Create(path, 0600));
  DRAFTD_RETURN_IF_ERROR(file->Write(BytesOf(Header{kMagic, kVersion})));
  Frame frame = {};
  bool whole = false;
  DRAFTD_RETURN_IF_ERROR(source([&](const v1::LoadRequest& message) {
    const std::string bytes = message.SerializeAsString();
    frame = {bytes.size(), XXH64(bytes.data(), bytes.size(), frame.checksum)};
    whole = message.commit();
    return file->Write(absl::StrCat(BytesOf(frame), bytes));
  }));
  return whole ? file->Commit() : absl::DataLossError("the corpus came without its end");
}

absl::Status ReadCorpusFile(const std::string& path, const CorpusSink& sink) {
  std::ifstream file(path, std::ios::binary);
  return file ? ReadCorpus(file, sink) : FileError("read", path);
}

absl::Status ReadCorpus(std::istream& file, const CorpusSink& sink) {
  Header header = {};
  if (!Read(file, header) || header.magic != kMagic) {
    return absl::DataLossError("it is not a corpus file");
  }
  if (header.version != kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the corpus file has version ", header.version, ", and this reads ", kVersion));
  }
  v1::LoadRequest message;
  std::string bytes;
  for (uint64_t checksum = 0, number = 1; !message.commit(); ++number) {
    Frame frame = {};
    const bool framed = Read(file, frame) && frame.bytes <= kMaxMessageBytes;
    bytes.resize(framed ? frame.bytes : 0);
    file.read(bytes.data(), std::ssize(bytes));
    checksum = XXH64(bytes.data(), bytes.size(), checksum);
    if (!framed || !file || checksum != frame.checksum || !Parse(bytes, message) ||
        (message.commit() && file.peek() != std::istream::traits_type::eof())) {
      return absl::DataLossError(
          absl::StrCat("the corpus file is damaged or cut short at message ", number));
    }
    DRAFTD_RETURN_IF_ERROR(sink(message));
  }
  return absl::OkStatus();
}

}  // namespace draftd
