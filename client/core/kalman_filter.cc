#include "client/core/kalman_filter.h"

#include <algorithm>

namespace draftd::client::core {

KalmanFilter::KalmanFilter(size_t size, std::span<const double> prior)
    : prior_(prior), means_(size), covariance_(prior.begin(), prior.end()) {}

double KalmanFilter::Mean(Sum sum) const {
  double mean = 0;
  for (const Term& term : sum) mean += term.weight * means_[term.index];
  return mean;
}

double KalmanFilter::Variance(Sum sum) const {
  double variance = 0;
  for (const Term& row : sum) {
    for (const Term& column : sum) {
      variance +=
          row.weight * column.weight * covariance_[row.index * means_.size() + column.index];
    }
  }
  return std::max(variance, 0.0);  // Rounding can take it just below.
}

void KalmanFilter::Observe(Sum sum, double value, double noise) {
  const size_t size = means_.size();
  const double error = value - Mean(sum);
  const double precision = 1 / (Variance(sum) + noise);
  std::vector<double> with_sum(size);  // Each number's covariance with the sum.
  for (const Term& term : sum) {
    for (size_t i = 0; i < size; ++i)
      with_sum[i] += term.weight * covariance_[term.index * size + i];
  }
  for (size_t row = 0; row < size; ++row) {
    const double gain = with_sum[row] * precision;
    means_[row] += gain * error;
    for (size_t i = 0; i < size; ++i) covariance_[row * size + i] -= gain * with_sum[i];
  }
}

void KalmanFilter::Drift(size_t index, double variance) {
  covariance_[index * means_.size() + index] += variance;
}

void KalmanFilter::Forget(double share) {
  for (size_t i = 0; i < prior_.size(); ++i) covariance_[i] += share * (prior_[i] - covariance_[i]);
}

}  // namespace draftd::client::core
