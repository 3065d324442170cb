#include "kernels/blend/weights.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/escape.h"

namespace draftd::blend {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr absl::string_view kMagic = "draftd-w";

struct File {
  char magic[8];
  uint32_t version;
  uint32_t checksum;  // Of the weights.
  Weights weights;
};
static_assert(sizeof(File) == 16 + sizeof(Weights));

uint32_t Checksum(const Weights& weights) { return XXH32(&weights, sizeof(weights), 0); }

template <typename AnyLayer>
bool WithinBounds(const AnyLayer& layer) {
  const auto within = [](int32_t bound) {
    return [bound](int32_t value) { return -bound <= value && value <= bound; };
  };
  return std::ranges::all_of(layer.bias, within(AnyLayer::kMaxBias)) &&
         std::ranges::all_of(layer.gain, within(AnyLayer::kMaxGain));
}

}  // namespace

std::string SerializeWeights(const Weights& weights) {
  File file = {{}, kWeightsVersion, Checksum(weights), weights};
  std::ranges::copy(kMagic, file.magic);
  return {reinterpret_cast<const char*>(&file), sizeof(file)};
}

absl::StatusOr<Weights> ParseWeights(absl::string_view bytes) {
  if (bytes.size() < offsetof(File, weights) || bytes.substr(0, kMagic.size()) != kMagic) {
    return absl::InvalidArgumentError("not a draftd weights file");
  }
  File file = {};
  std::memcpy(&file, bytes.data(), std::min(bytes.size(), sizeof(file)));
  if (file.version != kWeightsVersion) {
    return absl::InvalidArgumentError(absl::StrCat(
        "weights of version ", file.version, ", and this build reads version ", kWeightsVersion));
  }
  if (bytes.size() != sizeof(file) || file.checksum != Checksum(file.weights)) {
    return absl::InvalidArgumentError("the weights are damaged: wrong size or checksum");
  }
  if (!WithinBounds(file.weights.first) || !WithinBounds(file.weights.second)) {
    return absl::InvalidArgumentError("a weight is out of range");
  }
  return file.weights;
}

absl::StatusOr<Weights> ReadWeights(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(sizeof(File) + 1, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  auto weights =
      file || file.eof() ? ParseWeights(bytes) : absl::InvalidArgumentError(std::strerror(errno));
  if (weights.ok()) return weights;
  return absl::InvalidArgumentError(absl::StrCat(Escaped(path), ": ", weights.status().message()));
}

const Weights& DefaultWeights() {
  static constexpr unsigned char kBytes[] = {
#include "default_weights.inc"
  };
  static const Weights weights =
      ParseWeights({reinterpret_cast<const char*>(kBytes), sizeof(kBytes)}).value();
  return weights;
}

}  // namespace draftd::blend
