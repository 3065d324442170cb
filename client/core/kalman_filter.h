// Estimates some numbers that drift, from noisy sums of a few of them at a time.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace draftd::client::core {

// The numbers start with a mean of zero.
class KalmanFilter {
 public:
  // One number's part in a sum. An index may come more than once.
  struct Term {
    size_t index;
    double weight;
  };
  using Sum = std::span<const Term>;

  // `prior` is the covariance of `size` numbers, row by row. It must outlive this.
  KalmanFilter(size_t size, std::span<const double> prior);

  double Mean(Sum sum) const;
  double Variance(Sum sum) const;

  // The sum was found to be `value`, with an error of that variance.
  void Observe(Sum sum, double value, double noise);
  // One number may have moved, by that variance.
  void Drift(size_t index, double variance);
  // All may have: the covariance goes that share of the way back to the prior.
  void Forget(double share);

 private:
  std::span<const double> prior_;
  std::vector<double> means_;
  std::vector<double> covariance_;
};

}  // namespace draftd::client::core
