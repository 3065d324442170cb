#include "kernels/blend/weights.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>
#include <functional>

#include "absl/strings/str_cat.h"
#include "base/escape.h"
#include "base/status_macros.h"

namespace draftd::blend {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr absl::string_view kMagic = "draftd-w";

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t checksum;  // Of the layers, which follow.
};

uint32_t Checksum(absl::string_view bytes) { return XXH32(bytes.data(), bytes.size(), 0); }

template <typename T>
absl::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

template <typename AnyLayers>
absl::StatusOr<AnyLayers> ParseLayers(const Header& header, absl::string_view bytes) {
  if (bytes.size() != sizeof(AnyLayers) || header.checksum != Checksum(bytes)) {
    return absl::InvalidArgumentError("the weights are damaged: wrong size or checksum");
  }
  AnyLayers layers;
  std::memcpy(&layers, bytes.data(), sizeof(layers));
  return layers;
}

// Versions 2 and 3 each added inputs at the end of an option's, and at the end of the query's.
template <int kOption, int kQuery>
absl::StatusOr<Weights> Widen(const Header& header, absl::string_view bytes) {
  using Layers = NetworkOf<InputsOf<kOption, kQuery>>;
  DRAFTD_ASSIGN_OR_RETURN(const Layers old, ParseLayers<Layers>(header, bytes));
  NetworkOf<Inputs> main = {.second = old.second};
  for (int unit = 0; unit < kFirstUnits; ++unit) {
    const int8_t* const from = old.first.weights[unit];
    int8_t* const to = main.first.weights[unit];
    std::copy_n(from, kOption, to);
    std::copy_n(from + kOption, kQuery, to + kOptionInputs);
  }
  std::ranges::copy(old.first.bias, main.first.bias);
  std::ranges::copy(old.first.gain, main.first.gain);
  return Weights{main, DefaultWeights().head};
}

absl::StatusOr<Weights> ParseAfterHeader(const Header& header, absl::string_view bytes) {
  if (header.version == 1) return Widen<kOptionMatchInputs, kQueryMatchInputs>(header, bytes);
  if (header.version == 2) return Widen<kOptionTextInputs, kQueryTextInputs>(header, bytes);
  if (header.version == 3) return Widen<kOptionInputs, kQueryInputs>(header, bytes);
  if (header.version != kWeightsVersion) {
    return absl::InvalidArgumentError(absl::StrCat("weights of version ", header.version,
                                                   ", and this build reads versions 1 to ",
                                                   kWeightsVersion));
  }
  return ParseLayers<Weights>(header, bytes);
}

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
  Header header = {{}, kWeightsVersion, Checksum(BytesOf(weights))};
  std::ranges::copy(kMagic, header.magic);
  return absl::StrCat(BytesOf(header), BytesOf(weights));
}

absl::StatusOr<Weights> ParseWeights(absl::string_view bytes) {
  if (bytes.size() < sizeof(Header) || bytes.substr(0, kMagic.size()) != kMagic) {
    return absl::InvalidArgumentError("not a draftd weights file");
  }
  Header header;
  std::memcpy(&header, bytes.data(), sizeof(header));
  DRAFTD_ASSIGN_OR_RETURN(Weights weights, ParseAfterHeader(header, bytes.substr(sizeof(header))));
  if (!WithinBounds(weights.main.first) || !WithinBounds(weights.main.second) ||
      !WithinBounds(weights.head.first) || !WithinBounds(weights.head.second)) {
    return absl::InvalidArgumentError("a weight is out of range");
  }
  return weights;
}

absl::StatusOr<Weights> ReadWeights(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(sizeof(Header) + sizeof(Weights) + 1, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  auto weights =
      file || file.eof() ? ParseWeights(bytes) : absl::InvalidArgumentError(std::strerror(errno));
  if (weights.ok()) return weights;
  return absl::InvalidArgumentError(absl::StrCat(Escaped(path), ": ", weights.status().message()));
}

bool WeighsForecasts(const Weights& weights) {
  return std::ranges::any_of(weights.main.first.weights, [](const auto& unit) {
    return std::any_of(unit + kOptionTextInputs, unit + kOptionInputs, std::identity());
  });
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
