// From the origin that a batch gives a draft token to the place that the protocol names.
#pragma once

#include <cstdint>

#include "kernels/batch/row.h"

namespace draftd {

// The origin of a token that a grammar forces. blend::Node has the others.
inline constexpr uint32_t kFromGrammar = ~0U;

// As DraftResults.origin_sources and origin_positions.
struct Place {
  // False if no one passage proposed the token. No match proposes a corpus's first token, since
  // nothing comes before it, so position 0 stands for the corpus's counts.
  bool is_in_text() const {
    return source != Source::kGrammar && source != Source::kForecast &&
           (source != Source::kCorpus || position > 0);
  }

  Source source = Source::kNone;
  int32_t position = 0;
};

// Where a row's texts began when it ran.
class TextStarts {
 public:
  TextStarts() = default;
  explicit TextStarts(const Row& row)
      : prompt_(row.prompt_begin), output_(row.output_begin), corpus_(row.blend.corpus.begin) {}

  Place PlaceOf(uint32_t origin) const {
    if (origin == kFromGrammar) return {Source::kGrammar};
    if (origin == blend::kFromForecast) return {Source::kForecast};
    const auto position = static_cast<int32_t>(origin & ~blend::kInCorpus);
    if ((origin & blend::kInCorpus) != 0) {
      return {Source::kCorpus, position - static_cast<int32_t>(corpus_)};
    }
    if (position < prompt_) return {Source::kHint, position};
    return {position < output_ ? Source::kPrompt : Source::kOutput, position - prompt_};
  }

 private:
  int32_t prompt_ = 0;
  int32_t output_ = 0;
  blend::Position corpus_ = 0;
};

}  // namespace draftd
