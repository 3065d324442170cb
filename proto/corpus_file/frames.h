// The parts that all versions of a corpus's file are made of. docs/design/formats.md gives the
// formats.
#pragma once

#include <bit>
#include <cstdint>
#include <istream>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd {

static_assert(std::endian::native == std::endian::little);

template <typename T>
absl::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <typename T>
bool ReadValue(std::istream& file, T& value) {
  return file.read(reinterpret_cast<char*>(&value), sizeof(value)).good();
}

uint64_t Checksum(absl::string_view bytes, uint64_t seed);

// The first 16 bytes of a file.
struct CorpusPreamble {
  static constexpr uint64_t kMagic = 0x632d647466617264;  // "draftd-c"
  static constexpr uint64_t kMessages = 1;
  static constexpr uint64_t kLines = 2;
  static constexpr uint64_t kLinesWithOrigins = 3;

  uint64_t magic = kMagic;
  uint64_t version;
};

// One of those three. DATA_LOSS if it is no corpus file, and FAILED_PRECONDITION for a later
// version.
absl::StatusOr<uint64_t> ReadCorpusVersion(std::istream& file);

// Frames follow the preamble. Each has a length and a checksum, which is seeded with the one
// before, so that no frame can move or go missing. This says how far a series of them has got.
struct FrameChain {
  // Returns the bytes to write.
  std::string Add(absl::string_view payload);
  // DATA_LOSS for a frame that is damaged or cut short.
  absl::Status Read(std::istream& file, std::string& payload);
  absl::Status Read(std::istream& file, v1::LoadRequest& message);
  // That error, for the last frame that was read.
  absl::Status Damaged() const;

  uint64_t frames = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
};

}  // namespace draftd
