#include "bench/step_timer.h"

#include <chrono>

namespace draftd::bench {
namespace {

class ClockedBackend final : public Backend {
 public:
  std::string name() const override { return cpu_->name(); }
  Memory& memory() override { return cpu_->memory(); }

  absl::Status Run(std::span<Work* const> steps) override {
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = cpu_->Run(steps);
    elapsed_ = std::chrono::steady_clock::now() - start;
    return status;
  }

  double micros() const { return elapsed_.count(); }

 private:
  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  std::chrono::duration<double, std::micro> elapsed_{};
};

}  // namespace

TimedBackend MakeTimedCpuBackend() {
  auto backend = std::make_unique<ClockedBackend>();
  const ClockedBackend* clock = backend.get();
  return {std::move(backend), [clock] { return clock->micros(); }};
}

}  // namespace draftd::bench
