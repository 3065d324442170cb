// Two rules that turn a matrix's gradients, one update after another, into directions to step in.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace draftd::train {

template <size_t kSize>
void AddScaled(std::array<float, kSize>& sums, float scale,
               const std::array<float, kSize>& values) {
  for (size_t i = 0; i < kSize; ++i) sums[i] += scale * values[i];
}

// Added to each gradient. A dead unit's averages would decay into denormal numbers, which are slow.
inline constexpr float kTiny = 1e-12F;

// Scales each entry by the size of its own recent gradients.
template <size_t kRows, size_t kColumns>
class Adam {
 public:
  using Row = std::array<float, kColumns>;
  using Matrix = std::array<Row, kRows>;

  Matrix Directions(std::span<const Row, kRows> gradients) {
    constexpr float kMomentumDecay = 0.9F;
    constexpr float kVarianceDecay = 0.999F;
    variance_decay_ = std::max(variance_decay_ * kVarianceDecay, kTiny);
    Matrix directions;
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t column = 0; column < kColumns; ++column) {
        const float gradient = gradients[row][column] + kTiny;
        float& momentum = momentum_[row][column];
        float& variance = variance_[row][column];
        momentum += (1 - kMomentumDecay) * (gradient - momentum);
        variance += (1 - kVarianceDecay) * (gradient * gradient - variance);
        directions[row][column] = momentum / (std::sqrt(variance / (1 - variance_decay_)) + 1e-6F);
      }
    }
    return directions;
  }

 private:
  Matrix momentum_ = {};
  Matrix variance_ = {};
  float variance_decay_ = 1;
};

// Gives all singular values of the momentum about one size. Many of the scorer's inputs are nearly
// the same, and this learns from their small differences far sooner than Adam does.
template <size_t kRows, size_t kColumns>
class Muon {
 public:
  using Row = std::array<float, kColumns>;
  using Matrix = std::array<Row, kRows>;

  Matrix Directions(std::span<const Row, kRows> gradients) {
    constexpr float kMomentumDecay = 0.95F;
    Matrix directions;
    float squares = 0;
    for (size_t row = 0; row < kRows; ++row) {
      for (size_t column = 0; column < kColumns; ++column) {
        const float gradient = gradients[row][column] + kTiny;
        float& momentum = momentum_[row][column];
        momentum = kMomentumDecay * momentum + gradient;
        const float ahead = directions[row][column] = gradient + kMomentumDecay * momentum;
        squares += ahead * ahead;
      }
    }
    Scale(directions, 1 / std::sqrt(squares));
    for (int round = 0; round < 5; ++round) RaiseSingularValues(directions);
    // So that an entry is about as large as Adam's, and one learning rate suits both.
    Scale(directions, 0.2F * std::sqrt(static_cast<float>(std::max(kRows, kColumns))));
    return directions;
  }

 private:
  using Square = std::array<Row, kColumns>;

  static void Scale(Matrix& matrix, float factor) {
    for (Row& row : matrix) {
      for (float& entry : row) entry *= factor;
    }
  }

  static Row Times(const Row& row, const Square& square) {
    Row product = {};
    for (size_t i = 0; i < kColumns; ++i) AddScaled(product, row[i], square[i]);
    return product;
  }

  // One round of Newton and Schulz's iteration, which takes values in (0, 1] towards 1. With G for
  // the product of X's transpose and X, it makes X into X (a + b G + c G G).
  static void RaiseSingularValues(Matrix& matrix) {
    constexpr float kA = 3.4445F;
    constexpr float kB = -4.775F;
    constexpr float kC = 2.0315F;
    Square gram;
    for (size_t i = 0; i < kColumns; ++i) {
      Row sums = {};
      for (const Row& row : matrix) AddScaled(sums, row[i], row);
      gram[i] = sums;
    }
    Square factor = {};
    for (size_t i = 0; i < kColumns; ++i) {
      factor[i][i] = kA;
      AddScaled(factor[i], kB, gram[i]);
      AddScaled(factor[i], kC, Times(gram[i], gram));
    }
    for (Row& row : matrix) row = Times(row, factor);
  }

  Matrix momentum_ = {};
};

}  // namespace draftd::train
