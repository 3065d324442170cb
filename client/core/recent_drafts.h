// What an engine's drafts are expected to gain, by how many of their tokens are verified.
//
// A draft's *chances* are a value for each token: the probability that it is accepted if those
// before it are. Their running products are its *probabilities*, which add up to its expected gain.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace draftd::client::core {

// Fills `chances` for a draft of `length` tokens, and for the fillers after it. The exact policies
// give no probabilities, and their tokens count as certain.
void WriteChances(size_t length, std::span<const float> probabilities, std::span<float> chances);

// One size that a step could have.
struct Offer {
  int64_t places;
  double drafted;  // How many of them would hold a draft token, and not a filler.
  double gain;     // In accepted tokens.
};

class RecentDrafts {
 public:
  // Whether a step's places go to the likeliest tokens, or each request has as many.
  enum class Split : uint8_t { kShared, kEven };

  explicit RecentDrafts(int32_t width) : width_(width) {}

  // `chances` has `width` for each of the requests. A filler's is 0.
  void Note(std::span<const uint64_t> ids, std::span<const float> chances);

  // For drafts that are yet to be made, by those of the last few steps.
  Offer Expected(Split split, int64_t requests, int64_t places) const;

  // The rest are about the drafts in the last Note. Each request has a limit, in `places`.
  struct Token {
    float probability;
    size_t request;
  };
  // The likeliest come first. There are no fillers, and none for a request that was not noted.
  std::vector<Token> Ranked(std::span<const uint64_t> ids, std::span<const int32_t> places) const;
  // Their tokens' probabilities, in descending order.
  std::span<const float> likeliest() const { return likeliest_; }
  // Their tokens, if none is longer than `length`.
  int64_t CountUpTo(int32_t length) const;

 private:
  // For an average request, at evenly spaced lengths from 0 to the width. It thus holds as the
  // batch grows and shrinks.
  using Curve = std::vector<double>;
  struct Curves {
    Curve drafted;
    Curve gain;
  };

  int32_t width_;
  std::vector<uint64_t> ids_;
  std::vector<float> probabilities_;
  std::vector<float> likeliest_;
  Curves if_shared_;
  Curves if_even_;
};

}  // namespace draftd::client::core
