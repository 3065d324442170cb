// draftd-train: from trace files to a weights file for `draftd --weights`.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "kernels/blend/weights.h"
#include "tools/train/network.h"

namespace draftd::train {
namespace {

struct Flags {
  std::vector<std::string> traces;
  std::string out;
  uint64_t seed = 1;
  int epochs = 12;
};

// The examples of each trace.
using Workloads = std::vector<std::vector<Example>>;

absl::StatusOr<std::vector<Example>> ReadWorkload(const std::string& path, uint64_t seed) {
  DRAFTD_ASSIGN_OR_RETURN(const auto trace, trace::ReadTrace(path));
  DRAFTD_ASSIGN_OR_RETURN(std::vector<Example> examples, CollectExamples(trace, seed));
  if (examples.empty()) return absl::InvalidArgumentError(path + " repeats nothing to learn from");
  std::cerr << absl::StrFormat("%s: %d examples\n", path, examples.size());
  return examples;
}

// Each trace is drawn from equally often, whatever its size.
const Example& Draw(const Workloads& workloads, std::mt19937_64& random) {
  const std::vector<Example>& workload = workloads[random() % workloads.size()];
  return workload[random() % workload.size()];
}

blend::Weights Train(const Workloads& workloads, const Flags& flags) {
  constexpr size_t kBatch = 128;
  constexpr float kPeakRate = 4e-3F;
  constexpr float kWarmUpUpdates = 200;
  std::mt19937_64 random(flags.seed);
  std::vector<const Example*> batch(20'000);
  std::ranges::generate(batch, [&] { return &Draw(workloads, random); });
  const auto network = std::make_unique<Network>(batch, random);
  batch.resize(kBatch);

  size_t examples = 0;
  for (const auto& workload : workloads) examples += workload.size();
  const size_t epoch_updates = CeilDiv(examples, kBatch);
  const auto all_updates = static_cast<float>(epoch_updates * flags.epochs);
  size_t updates = 0;
  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    double loss = 0;
    for (size_t i = 0; i < epoch_updates; ++i) {
      std::ranges::generate(batch, [&] { return &Draw(workloads, random); });
      for (const Example* example : batch) loss += network->Learn(*example);
      const auto done = static_cast<float>(updates++);
      network->Update(kPeakRate * std::min(1.0F, (done + 1) / kWarmUpUpdates) *
                      (1 - done / all_updates));
    }
    std::cerr << absl::StrFormat("epoch %d: log loss %.4f\n", epoch,
                                 loss / static_cast<double>(epoch_updates * kBatch));
  }
  return network->Quantize();
}

absl::Status Run(const Flags& flags) {
  // Appending changes nothing, so a bad path shows now and a good file survives a failed run.
  if (!std::ofstream(flags.out, std::ios::app))
    return absl::InvalidArgumentError("cannot write " + flags.out);
  Workloads workloads;
  for (const std::string& path : flags.traces) {
    DRAFTD_ASSIGN_OR_RETURN(workloads.emplace_back(), ReadWorkload(path, flags.seed));
  }
  const std::string bytes = blend::SerializeWeights(Train(workloads, flags));
  std::ofstream file(flags.out, std::ios::binary);
  return file << bytes << std::flush ? absl::OkStatus()
                                     : absl::DataLossError("cannot write " + flags.out);
}

}  // namespace
}  // namespace draftd::train

int main(int argc, char** argv) {
  draftd::train::Flags flags;
  CLI::App app("Trains blend's scorer on recorded generations.", "draftd-train");
  app.add_option("traces", flags.traces, "Trace files, one for each kind of work")->required();
  app.add_option("--out", flags.out, "The weights file to write")->required();
  app.add_option("--seed", flags.seed, "The same seed and traces give the same file")
      ->capture_default_str();
  app.add_option("--epochs", flags.epochs)->check(CLI::Range(1, 1000))->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = draftd::train::Run(flags);
  if (!status.ok()) std::cerr << "draftd-train: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
