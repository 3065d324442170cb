#include "kernels/blend/scorer_cpu.h"

#include <algorithm>
#include <cstring>
#include <span>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace draftd::blend {
namespace {

// Each kind of Unit adds products to kLanes sums at once. A lane takes one 32-bit word of weights,
// which are for as many neighbouring inputs as fit in it.
struct PortableUnit {
  using Input = int16_t;
  using Weight = int16_t;
  static constexpr int kLanes = 4;
  using Sums = int32_t __attribute__((vector_size(4 * kLanes)));

  static void Add(Sums& sums, const Input* inputs, const Weight* weights) {
    for (int i = 0; i < kLanes; ++i) {
      sums[i] += inputs[0] * weights[2 * i] + inputs[1] * weights[2 * i + 1];
    }
  }
};

#ifdef __x86_64__
#define DRAFTD_AVX2 __attribute__((target("avx2")))
#define DRAFTD_VNNI __attribute__((target("avx2,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))

int32_t WordAt(const void* bytes) {
  int32_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  return word;
}

// In 16 bits, since AVX2's product of bytes saturates.
struct Avx2Unit {
  using Input = int16_t;
  using Weight = int16_t;
  static constexpr int kLanes = 8;
  using Sums = int32_t __attribute__((vector_size(4 * kLanes)));

  DRAFTD_AVX2 static void Add(Sums& sums, const Input* inputs, const Weight* weights) {
    sums += reinterpret_cast<Sums>(_mm256_madd_epi16(_mm256_set1_epi32(WordAt(inputs)),
                                                     *reinterpret_cast<const __m256i*>(weights)));
  }
};

struct VnniUnit {
  using Input = uint8_t;
  using Weight = int8_t;
  static constexpr int kLanes = 16;
  using Sums = int32_t __attribute__((vector_size(4 * kLanes)));

  DRAFTD_VNNI static void Add(Sums& sums, const Input* inputs, const Weight* weights) {
    sums = reinterpret_cast<Sums>(_mm512_dpbusd_epi32(reinterpret_cast<__m512i>(sums),
                                                      _mm512_set1_epi32(WordAt(inputs)),
                                                      _mm512_load_si512(weights)));
  }
};
#endif

// A layer with its weights laid out for a Unit.
template <typename Unit, int kUnits, int kFanIn>
struct PackedLayer {
  static constexpr int kPerWord = sizeof(int32_t) / sizeof(typename Unit::Weight);

  explicit PackedLayer(const Layer<kUnits, kFanIn>& layer) {
    std::ranges::copy(layer.bias, bias);
    std::ranges::copy(layer.gain, gain);
    for (int unit = 0; unit < kUnits; ++unit) {
      for (int input = 0; input < kFanIn; ++input) {
        weights[input / kPerWord][unit * kPerWord + input % kPerWord] =
            layer.weights[unit][input];  // NOLINT(bugprone-signed-char-misuse)
      }
    }
  }

  // `bytes` are the layer's inputs from `first` on. Their products are added to `start`.
  template <size_t kCount>
  void Sum(const int32_t* start, std::span<const uint8_t, kCount> bytes, int first,
           int32_t* result) const {
    constexpr int kVectors = kUnits / Unit::kLanes;
    typename Unit::Input inputs[kCount];
    std::ranges::copy(bytes, inputs);
    typename Unit::Sums sums[kVectors];
    const auto* const rows = weights + first / kPerWord;
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      std::memcpy(&sums[i], start + i * Unit::kLanes, sizeof(sums[i]));
    }
#pragma GCC unroll 4
    for (size_t word = 0; word < kCount / kPerWord; ++word) {
#pragma GCC unroll 16
      for (int i = 0; i < kVectors; ++i) {
        Unit::Add(sums[i], inputs + word * kPerWord, rows[word] + i * Unit::kLanes * kPerWord);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      std::memcpy(result + i * Unit::kLanes, &sums[i], sizeof(sums[i]));
    }
  }

  alignas(64) typename Unit::Weight weights[kFanIn / kPerWord][kUnits * kPerWord];
  int32_t bias[kUnits];
  int32_t gain[kUnits];
};

template <typename Unit, typename AnyInputs>
class PackedNetwork {
 public:
  explicit PackedNetwork(const NetworkOf<AnyInputs>& network)
      : first_(network.first), second_(network.second) {}

  // A layer at a time for all the options, so that the processor can overlap them.
  void Score(const AnyInputs& inputs, int candidates, int32_t* logits) const {
    const auto option = [&](int i) { return i < candidates ? i : kNoneOfThem; };
    alignas(64) int32_t shared[kFirstUnits];
    alignas(64) int32_t sums[kFirstUnits];
    alignas(64) uint8_t activations[kOptions][kFirstUnits];
    SumQuery(inputs, shared);
    for (int i = 0; i <= candidates; ++i) {
      SumOption(inputs, option(i), shared, sums);
      for (int unit = 0; unit < kFirstUnits; ++unit) {
        activations[i][unit] = UnitActivation(sums[unit], first_.gain[unit]);
      }
    }
    for (int i = 0; i <= candidates; ++i) {
      second_.Sum(second_.bias, std::span<const uint8_t, kFirstUnits>(activations[i]), 0, sums);
      int32_t logit = 0;
      for (int unit = 0; unit < kSecondUnits; ++unit) {
        logit += UnitOutput(sums[unit], second_.gain[unit]);
      }
      logits[option(i)] = logit;
    }
  }

 private:
  void SumQuery(const Inputs& inputs, int32_t* sums) const {
    const std::span<const uint8_t, kQueryInputs> query(inputs.query);
    first_.Sum(first_.bias, query.first<kQueryTextInputs>(), kOptionInputs, sums);
    AddUnlessZero(query.last<kQueryForecastInputs>(), kOptionInputs + kQueryTextInputs, sums);
  }
  void SumOption(const Inputs& inputs, int option, const int32_t* start, int32_t* sums) const {
    const std::span<const uint8_t, kOptionInputs> bytes(inputs.options[option]);
    first_.Sum(start, bytes.first<kOptionMatchInputs>(), 0, sums);
    AddUnlessZero(bytes.subspan<kOptionMatchInputs, kOptionCountInputs>(), kOptionMatchInputs,
                  sums);
    AddUnlessZero(bytes.last<kOptionForecastInputs>(), kOptionTextInputs, sums);
  }

  void SumQuery(const HeadInputs& inputs, int32_t* sums) const {
    first_.Sum(first_.bias, std::span(inputs.query), HeadInputs::kPerOption, sums);
  }
  void SumOption(const HeadInputs& inputs, int option, const int32_t* start, int32_t* sums) const {
    first_.Sum(start, std::span(inputs.options[option]), 0, sums);
  }

  // For the inputs about counts and forecasts, which many requests do not have.
  template <size_t kCount>
  void AddUnlessZero(std::span<const uint8_t, kCount> bytes, int first, int32_t* sums) const {
    static constexpr uint8_t kZeros[kCount] = {};
    if (std::memcmp(bytes.data(), kZeros, kCount) != 0) first_.Sum(sums, bytes, first, sums);
  }

  const PackedLayer<Unit, kFirstUnits, AnyInputs::kCount> first_;
  const PackedLayer<Unit, kSecondUnits, kFirstUnits> second_;
};

template <typename Unit>
class PackedScorer : public CpuScorer {
 public:
  explicit PackedScorer(const Weights& weights) : main_(weights.main), head_(weights.head) {}

  void Score(const Inputs& inputs, int candidates, int32_t* logits) const override {
    main_.Score(inputs, candidates, logits);
  }
  void Score(const HeadInputs& inputs, int candidates, int32_t* logits) const override {
    head_.Score(inputs, candidates, logits);
  }

 private:
  const PackedNetwork<Unit, Inputs> main_;
  const PackedNetwork<Unit, HeadInputs> head_;
};

#ifdef __x86_64__
// Each compiles all of the scorer again, with its own instructions.
struct Avx2Scorer final : PackedScorer<Avx2Unit> {
  using PackedScorer::PackedScorer;
  DRAFTD_AVX2 __attribute__((flatten)) void Score(const Inputs& inputs, int candidates,
                                                  int32_t* logits) const override {
    PackedScorer::Score(inputs, candidates, logits);
  }
  DRAFTD_AVX2 __attribute__((flatten)) void Score(const HeadInputs& inputs, int candidates,
                                                  int32_t* logits) const override {
    PackedScorer::Score(inputs, candidates, logits);
  }
};

struct VnniScorer final : PackedScorer<VnniUnit> {
  using PackedScorer::PackedScorer;
  DRAFTD_VNNI __attribute__((flatten)) void Score(const Inputs& inputs, int candidates,
                                                  int32_t* logits) const override {
    PackedScorer::Score(inputs, candidates, logits);
  }
  DRAFTD_VNNI __attribute__((flatten)) void Score(const HeadInputs& inputs, int candidates,
                                                  int32_t* logits) const override {
    PackedScorer::Score(inputs, candidates, logits);
  }
};
#endif

}  // namespace

std::vector<Instructions> SupportedInstructions() {
  std::vector<Instructions> supported = {Instructions::kPortable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) supported.push_back(Instructions::kAvx2);
  if (__builtin_cpu_supports("avx512vnni")) supported.push_back(Instructions::kAvx512Vnni);
#endif
  return supported;
}

std::unique_ptr<CpuScorer> CpuScorer::Create(const Weights& weights,
                                             [[maybe_unused]] Instructions instructions) {
#ifdef __x86_64__
  if (instructions == Instructions::kAvx2) return std::make_unique<Avx2Scorer>(weights);
  if (instructions == Instructions::kAvx512Vnni) return std::make_unique<VnniScorer>(weights);
#endif
  return std::make_unique<PackedScorer<PortableUnit>>(weights);
}

}  // namespace draftd::blend
