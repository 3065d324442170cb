#include "proto/corpus_file/frames.h"

#define XXH_INLINE_ALL
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <xxhash.h>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "proto/parsing/part_limit.h"

namespace draftd {
namespace {

constexpr uint64_t kMaxFrameBytes = 16 << 20;

struct FrameHeader {
  uint64_t bytes;
  uint64_t checksum;
};

}  // namespace

uint64_t Checksum(absl::string_view bytes, uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

absl::StatusOr<uint64_t> ReadCorpusVersion(std::istream& file) {
  CorpusPreamble preamble = {};
  if (!ReadValue(file, preamble) || preamble.magic != CorpusPreamble::kMagic) {
    return absl::DataLossError("it is not a corpus file");
  }
  if (preamble.version >= CorpusPreamble::kMessages &&
      preamble.version <= CorpusPreamble::kLinesWithOrigins) {
    return preamble.version;
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the corpus file has version ", preamble.version, ", and this reads 1 to 3"));
}

std::string FrameChain::Add(absl::string_view payload) {
  ++frames;
  bytes += sizeof(FrameHeader) + payload.size();
  checksum = Checksum(payload, checksum);
  return absl::StrCat(BytesOf(FrameHeader{payload.size(), checksum}), payload);
}

absl::Status FrameChain::Read(std::istream& file, std::string& payload) {
  ++frames;
  FrameHeader header = {};
  if (!ReadValue(file, header) || header.bytes > kMaxFrameBytes) return Damaged();
  payload.resize(header.bytes);
  file.read(payload.data(), std::ssize(payload));
  bytes += sizeof(header) + payload.size();
  checksum = Checksum(payload, checksum);
  return file && checksum == header.checksum ? absl::OkStatus() : Damaged();
}

absl::Status FrameChain::Read(std::istream& file, v1::LoadRequest& message) {
  std::string payload;
  DRAFTD_RETURN_IF_ERROR(Read(file, payload));
  google::protobuf::io::ArrayInputStream stream(payload.data(), static_cast<int>(payload.size()));
  const bool parsed = CheckParts(*message.GetDescriptor(), payload.size(), stream).ok() &&
                      message.ParseFromString(payload);
  return parsed ? absl::OkStatus() : Damaged();
}

absl::Status FrameChain::Damaged() const {
  return absl::DataLossError(
      absl::StrCat("the corpus file is damaged or cut short at frame ", frames));
}

}  // namespace draftd
