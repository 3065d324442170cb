#include "bench/step_timer.h"

#include <chrono>

#include "kernels/backend/cpu_backend.h"
#include "kernels/backend/forwarding_backend.h"

namespace draftd::bench {
namespace {

class ClockedBackend final : public ForwardingBackend {
 public:
  ClockedBackend(Timed timed, int threads)
      : ForwardingBackend(MakeCpuBackend(blend::DefaultWeights(), threads)), timed_(timed) {}

  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    return Clock(Timed::kBatches, [&] { return ForwardingBackend::Run(steps, on_launched); });
  }
  absl::Status BuildIndex(const blend::SourceView& source) override {
    return Clock(Timed::kIndexBuilds, [&] { return ForwardingBackend::BuildIndex(source); });
  }

  double micros() const { return micros_; }

 private:
  template <typename Function>
  absl::Status Clock(Timed kind, Function function) {
    if (kind != timed_) return function();
    const Stopwatch watch;
    absl::Status status = function();
    micros_ = std::chrono::duration<double, std::micro>(watch.elapsed()).count();
    return status;
  }

  const Timed timed_;
  double micros_ = 0;
};

}  // namespace

TimedBackend MakeTimedCpuBackend(Timed timed, int threads) {
  auto backend = std::make_unique<ClockedBackend>(timed, threads);
  const ClockedBackend* clock = backend.get();
  return {std::move(backend), [clock] { return clock->micros(); }};
}

}  // namespace draftd::bench
