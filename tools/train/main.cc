// draftd-train: from trace files to a weights file for `draftd --weights`.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <deque>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status_macros.h"
#include "kernels/blend/weights.h"
#include "tools/train/made_up_heads.h"
#include "tools/train/network.h"
#include "tools/train/recording.h"

namespace draftd::train {
namespace {

struct Flags {
  std::vector<std::string> traces;
  std::vector<std::pair<std::string, std::string>> large_corpora;
  std::vector<std::string> recordings;
  std::vector<std::string> head_recordings;
  std::string out;
  uint64_t seed = 1;
  int epochs = 16;
};

template <typename Inputs>
using Examples = std::deque<ExampleOf<Inputs>>;

absl::StatusOr<Examples<blend::Inputs>> Collect(const Flags& flags) {
  Examples<blend::Inputs> examples;
  const auto add = [&](const std::string& path, std::span<const trace::Recording> trace,
                       std::initializer_list<Pass> passes) {
    DRAFTD_ASSIGN_OR_RETURN(const auto added, RunPasses<blend::Inputs>(trace, passes, flags.seed));
    if (added.empty()) return absl::InvalidArgumentError(path + " repeats nothing to learn from");
    std::cerr << absl::StrFormat("%s: %d examples\n", path, added.size());
    examples.insert(examples.end(), added.begin(), added.end());
    return absl::OkStatus();
  };
  std::vector<std::vector<trace::Tokens>> corpora;
  for (const auto& [path, corpus_path] : flags.large_corpora) {
    DRAFTD_ASSIGN_OR_RETURN(const auto trace, trace::ReadTrace(path));
    DRAFTD_ASSIGN_OR_RETURN(corpora.emplace_back(), trace::ReadDocuments(corpus_path));
    // The corpus already holds documents from the same kind of work: all, and then only a part.
    const std::span<const trace::Tokens> own = corpora.back();
    DRAFTD_RETURN_IF_ERROR(add(path, trace,
                               {{1, "train", 75'000, own},
                                {8, "train", 75'000, own.last(own.size() / 2)},
                                {1, "train", 40'000, own.first(own.size() / 4)},
                                {1, "train", 20'000, own, /*quoting=*/true}}));
  }
  for (size_t i = 0; i < flags.traces.size(); ++i) {
    const std::string& path = flags.traces[i];
    DRAFTD_ASSIGN_OR_RETURN(const auto trace, trace::ReadTrace(path));
    // The ways that a daemon is used (one request at a time with a corpus, many at once, and with
    // no corpus), and then a quoting form of the trace.
    DRAFTD_RETURN_IF_ERROR(add(path, trace,
                               {{1, "train", 150'000},
                                {8, "train", 50'000},
                                {1, "", 25'000},
                                {1, "train", 50'000, {}, /*quoting=*/true}}));
    if (corpora.empty()) continue;
    // A few with documents from another kind of work teach the network to doubt a corpus.
    DRAFTD_RETURN_IF_ERROR(add(path, trace, {{1, "train", 20'000, corpora[i % corpora.size()]}}));
  }
  for (const std::string& path : flags.recordings) {
    DRAFTD_ASSIGN_OR_RETURN(const LiveRecording live, ReadLiveRecording(path));
    DRAFTD_RETURN_IF_ERROR(add(
        path, live.trace,
        {{.concurrency = 8, .corpus = "", .examples = 60'000, .forward_passes = live.passes},
         {.concurrency = 8, .corpus = "train", .examples = 60'000, .forward_passes = live.passes},
         {.concurrency = 1,
          .corpus = "train",
          .examples = 10'000,
          .forward_passes = live.passes,
          .pausing = true}}));
  }
  return examples;
}

absl::StatusOr<Examples<blend::HeadInputs>> CollectForHeads(
    const Flags& flags, const blend::NetworkOf<blend::Inputs>& main) {
  Examples<blend::HeadInputs> examples;
  std::mt19937_64 random(flags.seed);
  for (const std::string& path : flags.head_recordings) {
    DRAFTD_ASSIGN_OR_RETURN(const LiveRecording live, ReadLiveRecording(path));
    const MadeUpHeads made_up(live, random);
    const size_t before = examples.size();
    for (const auto* heads : {&live.head_passes, &made_up.passes()}) {
      if (heads->empty()) continue;
      const size_t unit = heads == &live.head_passes ? 20'000 : 10'000;
      DRAFTD_ASSIGN_OR_RETURN(
          const auto added,
          RunPasses<blend::HeadInputs>(
              live.trace,
              {{.concurrency = 8,
                .corpus = "",
                .examples = 3 * unit,
                .forward_passes = live.passes,
                .head_passes = *heads},
               {.concurrency = 8,
                .corpus = "train",
                .examples = 2 * unit,
                .forward_passes = live.passes,
                .head_passes = *heads},
               {.concurrency = 8, .corpus = "", .examples = unit, .head_passes = *heads}},
              random(), main));
      examples.insert(examples.end(), added.begin(), added.end());
    }
    if (examples.size() == before) return absl::InvalidArgumentError(path + " is too short");
    std::cerr << absl::StrFormat("%s: %d examples\n", path, examples.size() - before);
  }
  return examples;
}

template <typename Inputs>
blend::NetworkOf<Inputs> Train(const Examples<Inputs>& examples, const Flags& flags) {
  using Example = ExampleOf<Inputs>;
  // Large batches learn best, as long as an epoch has enough of them.
  constexpr size_t kLargestBatch = 2048;
  const size_t batch_size = std::clamp<size_t>(examples.size() / 512, 128, kLargestBatch);
  const float peak_rate = 8e-3F * std::sqrt(static_cast<float>(batch_size) / kLargestBatch);
  constexpr float kWarmUpUpdates = 200;
  std::mt19937_64 random(flags.seed);
  const auto draw = [&] { return &examples[random() % examples.size()]; };
  std::vector<const Example*> sample(20'000);
  std::ranges::generate(sample, draw);
  const auto network = std::make_unique<Network<Inputs>>(sample, random);
  std::vector<const Example*> batch(batch_size);

  const size_t epoch_updates = CeilDiv(examples.size(), batch_size);
  const auto all_updates = static_cast<float>(epoch_updates * flags.epochs);
  size_t updates = 0;
  for (int epoch = 1; epoch <= flags.epochs; ++epoch) {
    double loss = 0;
    for (size_t i = 0; i < epoch_updates; ++i) {
      std::ranges::generate(batch, draw);
      for (const Example* example : batch) loss += network->Learn(*example);
      const auto done = static_cast<float>(updates++);
      network->Update(peak_rate * std::min(1.0F, (done + 1) / kWarmUpUpdates) *
                      (1 - done / all_updates));
    }
    std::cerr << absl::StrFormat("epoch %d: log loss %.4f\n", epoch,
                                 loss / static_cast<double>(epoch_updates * batch_size));
  }
  return network->Quantize(sample);
}

absl::Status Run(const Flags& flags) {
  const bool trains_main = !flags.traces.empty() || !flags.recordings.empty();
  if (!trains_main && flags.head_recordings.empty()) {
    return absl::InvalidArgumentError("it needs a trace, a --recording or a --head-recording");
  }
  // First, so that a bad path shows before the work is done.
  DRAFTD_ASSIGN_OR_RETURN(const auto file, NewFile::Create(flags.out));
  blend::Weights weights = blend::DefaultWeights();
  if (trains_main) {
    DRAFTD_ASSIGN_OR_RETURN(const auto examples, Collect(flags));
    weights.main = Train(examples, flags);
  }
  if (!flags.head_recordings.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(const auto examples, CollectForHeads(flags, weights.main));
    weights.head = Train(examples, flags);
  }
  DRAFTD_RETURN_IF_ERROR(file->Write(blend::SerializeWeights(weights)));
  return file->Commit();
}

}  // namespace
}  // namespace draftd::train

int main(int argc, char** argv) {
  draftd::train::Flags flags;
  CLI::App app("Trains blend's scorer on recorded generations.", "draftd-train");
  app.add_option("traces", flags.traces, "Trace files, one for each kind of work");
  app.add_option("--recording", flags.recordings, "A file from draftd-record")
      ->allow_extra_args(false);
  app.add_option("--head-recording", flags.head_recordings,
                 "Such a file, to train the network that weighs a head")
      ->allow_extra_args(false);
  app.add_option("--large-corpus", flags.large_corpora,
                 "Another trace, and a file of earlier responses to the same kind of work")
      ->type_name("TRACE DOCUMENTS")
      ->allow_extra_args(false);
  app.add_option("--out", flags.out, "The weights file to write")->required();
  app.add_option("--seed", flags.seed, "The same seed and traces give the same file")
      ->capture_default_str();
  app.add_option("--epochs", flags.epochs)->check(CLI::Range(1, 1000))->capture_default_str();
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = draftd::train::Run(flags);
  if (!status.ok()) std::cerr << "draftd-train: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
