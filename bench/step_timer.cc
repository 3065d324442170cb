#include "bench/step_timer.h"

#include <chrono>

#include "kernels/device/cpu_backend.h"

namespace draftd::bench {
namespace {

class ClockedBackend final : public Backend {
 public:
  explicit ClockedBackend(Timed timed) : timed_(timed) {}
  std::string name() const override { return cpu_->name(); }
  Memory& memory() override { return cpu_->memory(); }

  absl::Status Run(std::span<Work* const> steps) override {
    return Clock(Timed::kBatches, [&] { return cpu_->Run(steps); });
  }
  absl::Status BuildIndex(const blend::SourceView& source) override {
    return Clock(Timed::kIndexBuilds, [&] { return cpu_->BuildIndex(source); });
  }

  double micros() const { return micros_; }

 private:
  template <typename Function>
  absl::Status Clock(Timed kind, Function function) {
    if (kind != timed_) return function();
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = function();
    micros_ =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    return status;
  }

  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  const Timed timed_;
  double micros_ = 0;
};

}  // namespace

TimedBackend MakeTimedCpuBackend(Timed timed) {
  auto backend = std::make_unique<ClockedBackend>(timed);
  const ClockedBackend* clock = backend.get();
  return {std::move(backend), [clock] { return clock->micros(); }};
}

}  // namespace draftd::bench
