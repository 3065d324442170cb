// The first phase of a query on the GPU: looking its context up, and casting the votes.
#pragma once

#include <cstdint>

#include "kernels/blend/query.h"

namespace draftd::blend {

// Each probe of an index has its own place among the occurrences. Those of anchors follow, as one
// more *list*.
inline constexpr int kIndexProbes = kSources * kGroupProbes;
inline constexpr int kOccurrenceLists = kSources + 1;

// A warp calls each method, and they can all run at once. The votes must have been cleared.
template <typename Lanes>
class Voting {
 public:
  DRAFTD_HD Voting(const Sources& sources, Query& query) : sources_(sources), query_(query) {}

  // Fills one of the lists, and casts its votes.
  DRAFTD_HD void LookInText(int list) const {
    Occurrence* const occurrences = query_.occurrences + list * kGroupProbes;
    const int count = list < kSources ? ListIndexProbes(list, occurrences) : ListAnchorProbes();
    DRAFTD_NO_UNROLL
    for (int i = Lanes::index(); i < count; i += Lanes::kCount) Check(occurrences[i]);
  }

  DRAFTD_HD void AskForecasts() const {
    if (!sources_.has_forecasts()) return;
    FindAll(query_.means, [&](int kind) {
      const ForecastKey key(query_.context.end(), query_.context_length, kind);
      return Wanted<ForecastMean>{sources_.forecasts.sets[key.set()].means, key.check()};
    });
    CastEach(kForecastKeys * kVotersInMean, [&](uint32_t i) {
      return ForecastBallot(query_.means[i / kVotersInMean], i / kVotersInMean, i % kVotersInMean);
    });
  }

  DRAFTD_HD void AskCounts() const {
    const CountsView counts = sources_.counts;
    if (counts.set_count == 0) return ZeroTogether<Lanes>(query_.records);
    FindAll(query_.records, [&](int order) {
      const CountKey key(query_.context.end(), order);
      return Wanted<CountRecord>{counts.sets[key.Set(counts.set_count)].records, key.check()};
    });
    CastEach(kCountOrders * kFollowers, [&](uint32_t i) {
      const uint32_t order = i / kFollowers;
      return FollowerBallot(query_.records[order], MixingWeight(query_.records, order), order,
                            i % kFollowers);
    });
  }

  DRAFTD_HD void AskCommonTokensAndHead() const {
    const HeadOpinion opinion = FindOpinion<Lanes>(sources_.head, sources_.head_chain,
                                                   query_.context.end(), query_.context_length);
    if (Lanes::index() == 0) query_.opinion = opinion;
    const int common = sources_.wide ? kCommonTokens : 0;
    CastEach(common + (opinion.exists() ? kForecastTokens : 0), [&](int i) {
      if (i >= common) return HeadBallot(sources_.head, opinion, i - common);
      return Ballot::Cast(sources_.common[i].token, sources_.common[i].votes,
                          kFirstCommonToken + i);
    });
  }

 private:
  // The one of a set's two entries that has the check.
  template <typename Entry>
  struct Wanted {
    const Entry* pair;
    uint32_t check;
  };

  // Fills each entry, with zeros if it is not found. A lane loads a quad of both candidates along
  // with their checks, so that it waits for memory only once.
  template <typename Entry, int kEntries, typename Locate>
  static DRAFTD_HD void FindAll(Entry (&entries)[kEntries], Locate locate) {
    constexpr uint32_t kQuads = sizeof(Entry) / kQuadBytes;
    ForEachLane<Lanes>(kEntries * kQuads, [&](uint32_t i) {
      const auto [pair, check] = locate(i / kQuads);
      const Quad first = LoadQuad(pair, i % kQuads);
      const Quad second = LoadQuad(pair + 1, i % kQuads);
      const uint32_t in_first = 0U - (pair[0].check == check);
      const uint32_t in_second = (0U - (pair[1].check == check)) & ~in_first;
      Quad found;
      DRAFTD_UNROLL
      for (int w = 0; w < 4; ++w) {
        found.words[w] = (first.words[w] & in_first) | (second.words[w] & in_second);
      }
      StoreQuad(entries, i, found);
    });
    Lanes::Sync();
  }

  DRAFTD_HD int ListIndexProbes(int source, Occurrence* occurrences) const {
    const SourceView& text = sources_.texts[source];
    Probe probe = ProbeIndex(text, query_.context.end(), Lanes::index());
    if (!Holds(text, probe.position)) probe.position = 0;
    // A long match is in the tables of the shorter orders too.
    if ((Lanes::Alike(probe.position) & EarlierLanes<Lanes>()) != 0) probe.position = 0;
    occurrences[Lanes::index()] = Unchecked(probe, source, Lanes::index(), source);
    return kGroupProbes;
  }

  // Few of the places near an anchor follow the context's last token, so only those are listed.
  DRAFTD_HD int ListAnchorProbes() const {
    Occurrence probes[kAnchors];
    Token previous[kAnchors];
    DRAFTD_UNROLL
    for (int a = 0; a < kAnchors; ++a) {
      const Anchor anchor = query_.cursor.anchors[a];
      const SourceView& text = sources_.texts[anchor.source];
      const Probe probe = ProbeAnchor(anchor, query_.context_length, Lanes::index());
      probes[a] = Unchecked(probe, kSources + a, Lanes::index(), anchor.source);
      previous[a] =
          Holds(text, probe.position) ? text.tokens[text.Offset(probe.position - 1)] : kNothing;
    }
    const Token last = query_.context.end()[-1];
    int count = 0;
    DRAFTD_UNROLL
    for (int a = 0; a < kAnchors; ++a) {
      const bool kept =
          previous[a] != kNothing && (probes[a].route != Route::kNearby || previous[a] == last);
      const uint32_t lanes = Lanes::Vote(kept);
      const int place = kIndexProbes + count + PopCount(lanes & EarlierLanes<Lanes>());
      if (kept) query_.occurrences[place] = probes[a];
      count += PopCount(lanes);
    }
    WriteOnce<Lanes, uint32_t>(query_.occurrence_count, kIndexProbes + count);
    return count;
  }

  // Casts a real occurrence's vote. Any other becomes none.
  DRAFTD_HD void Check(Occurrence& place) const {
    Occurrence occurrence = place;
    if (occurrence.position == 0) return;
    // A banned token is dropped before the vote, so that its place and its probability go to
    // tokens that can come.
    if (!Verify<Lanes>(sources_.texts[occurrence.source], query_.context, sources_.own_tag,
                       occurrence) ||
        !query_.mask.Allows(occurrence.token)) {
      place.position = 0;
      return;
    }
    place = occurrence;
    query_.probe_origins[occurrence.probe] = occurrence.origin();
    query_.votes.Add(Ballot::Cast(occurrence.token, occurrence.vote(), occurrence.probe));
  }

  template <typename Voter>
  DRAFTD_HD void CastEach(int voters, Voter ballot_of) const {
    DRAFTD_NO_UNROLL
    for (int i = Lanes::index(); i < voters; i += Lanes::kCount) {
      const Ballot ballot = ballot_of(i);
      if (ballot.votes() > 0 && query_.mask.Allows(ballot.token)) query_.votes.Add(ballot);
    }
  }

  const Sources& sources_;
  Query& query_;
};

}  // namespace draftd::blend
