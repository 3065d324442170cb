// The inputs of the network that weighs a head's forecast. None says which head it is, only how it
// has done. Any change here needs a new kWeightsVersion.
#pragma once

#include <cstdint>

#include "kernels/blend/query.h"
#include "kernels/blend/scorer.h"

namespace draftd::blend {

// All the lanes make one together, and then any of them may write.
template <typename Lanes>
class HeadInputWriter {
 public:
  DRAFTD_HD HeadInputWriter(const Sources& sources, const Query& query)
      : sources_(sources),
        query_(query),
        forecast_(*query.opinion.forecast),
        softmax_(query.logits, query.candidate_count()) {
    uint32_t best = 0;
    uint32_t shares = 0;
    ForEachLane<Lanes>(query.candidate_count(), [&](int i) {
      const uint32_t probability = ProbabilityOf(i);
      const uint32_t share = ShareOf(forecast_.followers, query.ranked[i].token);
      best = Max(best, probability << Follower::kShareBits | share);
      shares += share;
      if (share == forecast_.followers[0].share()) heads_choice_ = Max(heads_choice_, probability);
    });
    best = Lanes::Greatest(best);
    best_probability_ = best >> Follower::kShareBits;
    share_of_best_ = best & kWholeShare;
    other_shares_ = kWholeShare - Min(Lanes::Sum(shares), kWholeShare);
    heads_choice_ = Lanes::Greatest(heads_choice_);
  }

  DRAFTD_HD void WriteOption(int option, uint8_t* inputs) const {
    const uint32_t probability = ProbabilityOf(option);
    const bool none = option == kNoneOfThem;
    const Token token = none ? kNothing : query_.ranked[option].token;
    const uint32_t share = none ? other_shares_ : ShareOf(forecast_.followers, token);
    uint32_t above = 0;
    for (const Follower follower : forecast_.followers) above += follower.share() > share ? 1 : 0;
    ByteWriter out(inputs);
    out.Flag(none);
    WriteProbability(out, probability);
    out.Flag(!none && probability == best_probability_);
    out.Share(Min(probability, best_probability_), best_probability_);
    WriteShare(out, share);
    out.Flag(!none && above == 0);
    out.Put(none || share == 0 ? 0 : 30 * (kForecastTokens - above));
    out.Share(Min(share, forecast_.followers[0].share()), forecast_.followers[0].share());
    // A head that has read the same text is no further evidence for a copy.
    out.Log(none ? 0 : query_.tallies[option].longest(), kFew);
    out.Log(none ? 0 : query_.tallies[option].vote(), kMany);
    out.Put(query_.inputs.options[option][kOptionInputs - 1]);  // Its share in the own forecasts.
    out.Log(option, kFew);  // The head's votes have moved it, and the main network has seen that.
  }

  DRAFTD_HD void WriteQuery(uint8_t* inputs) const {
    const HeadOpinion& opinion = query_.opinion;
    const HeadFooting footing = opinion.footing();
    ByteWriter out(inputs);
    out.Flag(footing == kChainStart);
    out.Flag(footing == kOffChain);
    out.Put(32 * Min(opinion.depth, 4));
    out.Put(footing == kOffChain ? 48 * Min(CountTrailingZeros(opinion.differences), 3) : 0);
    out.Put(48 * Min(PopCount(opinion.differences), 3U));
    WriteShare(out, forecast_.followers[0].share());
    out.Flag(forecast_.followers[1].share() == 0);
    out.Put(opinion.depth == 0 ? 0 : opinion.forecast[-1].followers[0].share() >> 4);
    WriteProbability(out, best_probability_);
    out.Log(ProbabilityOf(kNoneOfThem), kLogSteps);
    out.Log(heads_choice_, kLogSteps);
    out.Log(share_of_best_, kLogSteps);
    out.Log(query_.tallies[kNoneOfThem].longest(), kFew);
    WriteAgreement(out, sources_.head.agreements[footing]);
    WriteAgreement(out, sources_.head.agreements[footing == kChainStart ? kOnChain : kChainStart]);
    // These tell how freely the request samples.
    WriteAgreement(out, sources_.forecasts.agreement);
  }

 private:
  static constexpr uint32_t kWholeShare = (1U << Follower::kShareBits) - 1;
  static constexpr uint32_t kLogSteps = 15;

  // By the main network, as are all probabilities here.
  DRAFTD_HD uint32_t ProbabilityOf(int option) const {
    return softmax_.Probability(query_.logits[option]);
  }

  static DRAFTD_HD void WriteProbability(ByteWriter& out, uint32_t probability) {
    out.Put(probability >> 8);
    out.Log(probability, kLogSteps);
    out.Log(kCertain - probability, kLogSteps);
  }
  static DRAFTD_HD void WriteShare(ByteWriter& out, uint32_t share) {
    WriteProbability(out, share * (kCertain >> Follower::kShareBits));
  }
  static DRAFTD_HD void WriteAgreement(ByteWriter& out, const ForecastAgreement& agreement) {
    out.Put(agreement.likeliest);
    out.Put(agreement.named);
    out.Put(agreement.share);
    out.Put(agreement.certainty);
    out.Log(agreement.evidence, 32);
  }

  const Sources& sources_;
  const Query& query_;
  const HeadForecast& forecast_;
  const Softmax<Lanes> softmax_;
  // Of the main network's likeliest candidate.
  uint32_t best_probability_;
  uint32_t share_of_best_;
  uint32_t heads_choice_ = 0;  // The probability of the head's likeliest token.
  uint32_t other_shares_;      // What the head gives to tokens that are not candidates.
};

// All the lanes call it, for a query that the head has an opinion on and the main network has
// scored.
template <typename Lanes>
DRAFTD_HD void WriteHeadInputs(const Sources& sources, Query& query) {
  const HeadInputWriter<Lanes> writer(sources, query);
  ForEachLane<Lanes>(kOptions, [&](int option) {
    if (!IsOption(option, query.candidate_count())) return;
    writer.WriteOption(option, query.head_inputs.options[option]);
  });
  if (Lanes::index() == 0) writer.WriteQuery(query.head_inputs.query);
  Lanes::Sync();
}

}  // namespace draftd::blend
