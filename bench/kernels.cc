// Times the kernels of one decode step, driven by the daemon's own code on recorded text.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <random>

#include "absl/strings/str_format.h"
#include "bench/requests.h"
#include "bench/step_timer.h"
#include "client/trace/text.h"
#include "kernels/blend/history_index.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/step_builder.h"

namespace draftd::bench {
namespace {

using trace::Text;

constexpr char kClient[] = "bench";
constexpr int kWarmUpSteps = 20;

struct Flags {
  std::vector<std::string> traces;
  std::string recording;
  std::string device = "cuda";
  std::vector<std::string> policies = {"ngram", "automaton", "blend", "index"};
  std::vector<int> contexts = {32768};
  std::vector<int> batches = {256};
  int cpu_threads = 1;
  int steps = 1000;
  int32_t max_draft = 8;
  bool tree = false;
  size_t corpus_tokens = 16 << 20;
  bool worst_case = false;
};

const std::map<std::string, DraftOptions> kSubjects = {
    {"ngram", {.policy = PolicyId::kNgram, .max_ngram = 5}},
    {"automaton", {.policy = PolicyId::kAutomaton}},
    {"blend", {.policy = PolicyId::kBlend}},
    {"index", {}},  // Not a step: blend indexing one prompt.
};

absl::StatusOr<TimedBackend> MakeTimedBackend(const Flags& flags, Timed timed) {
  if (flags.device == "cpu") return MakeTimedCpuBackend(timed, flags.cpu_threads);
#ifdef DRAFTD_WITH_CUDA
  return MakeTimedCudaBackend(timed);
#else
  return ChooseBackend(flags.device).status();
#endif
}

absl::Status Send(Coordinator& coordinator, const StepInput& step, StepOutput& output) {
  DRAFTD_RETURN_IF_ERROR(coordinator.Step(step, output));
  return output.errors.empty() ? absl::OkStatus() : output.errors.front().status;
}

// The text again and again, with one token in eight changed each time, so that it holds many
// partial matches and none of the requests' futures whole.
absl::Status LoadCorpus(Coordinator& coordinator, const Text& text, size_t tokens) {
  constexpr size_t kDocumentTokens = 4095;
  DRAFTD_ASSIGN_OR_RETURN(const auto load, coordinator.corpora().BeginLoad({kClient}));
  std::mt19937 random(2);
  for (size_t done = 0; done < tokens; done += kDocumentTokens) {
    trace::Tokens document = text.Slice(0, 1, done, kDocumentTokens);
    for (Token& token : document) {
      if (random() % 8 == 0) token = document[random() % document.size()];
    }
    DRAFTD_RETURN_IF_ERROR(load->Add({.tokens = document}, kMaxVocabSize));
  }
  return coordinator.corpora().Commit(*load).status();
}

struct Result {
  std::vector<double> micros;
  double bytes_per_token = 0;
  int64_t not_ready = 0;
  std::string device;
};

absl::StatusOr<Result> MeasureIndex(const Flags& flags, const Text& text, int context,
                                    int prompts) {
  DRAFTD_ASSIGN_OR_RETURN(const TimedBackend timed, MakeTimedBackend(flags, Timed::kIndexBuilds));
  MemoryBudget budget(SIZE_MAX);
  const Heap heap = {&timed.backend->memory(), &budget};
  Result result = {.device = timed.backend->name()};
  for (int row = -1; row < prompts; ++row) {
    const trace::Tokens prompt = text.Slice(std::max(row, 0), prompts, 0, context);
    DRAFTD_ASSIGN_OR_RETURN(const auto tokens, Buffer<Token>::Upload(heap, prompt, prompt.size()));
    DRAFTD_ASSIGN_OR_RETURN(
        const auto index, blend::HistoryIndex::Build(*timed.backend, heap, tokens.data(), context));
    result.bytes_per_token = static_cast<double>(index->bytes()) / context;
    if (row < 0) continue;
    DRAFTD_ASSIGN_OR_RETURN(result.micros.emplace_back(), timed.last_micros());
  }
  return result;
}

absl::StatusOr<Result> MeasureSteps(const Flags& flags, const Material& material,
                                    const std::string& policy, int context, int batch) {
  DRAFTD_ASSIGN_OR_RETURN(TimedBackend timed, MakeTimedBackend(flags, Timed::kBatches));
  DRAFTD_ASSIGN_OR_RETURN(
      const auto coordinator,
      Coordinator::Create(std::move(timed.backend),
                          {.limits = {.memory_bytes = size_t{1} << 40}, .index_threads = 8}));
  const bool shares = policy == "blend" && flags.corpus_tokens > 0;
  if (shares) DRAFTD_RETURN_IF_ERROR(LoadCorpus(*coordinator, material.text, flags.corpus_tokens));
  DraftOptions options = kSubjects.at(policy);
  options.max_draft = flags.max_draft;
  options.tree = flags.tree && policy == "blend";
  const auto requests = MakeRequests(
      material, {.options = options, .corpus = {shares ? kClient : ""}}, context, batch);
  StepOutput output;
  Result result = {.device = coordinator->device()};
  for (int number = -kWarmUpSteps; number < flags.steps; ++number) {
    StepBuilder opens;
    if (requests->Open(opens)) {
      StepInput step = opens.Build(kClient);
      step.wait = true;
      DRAFTD_RETURN_IF_ERROR(Send(*coordinator, step, output));
    }
    if (number == -kWarmUpSteps) {
      const size_t tokens = size_t{1} * context * batch + (shares ? flags.corpus_tokens : 0);
      result.bytes_per_token =
          static_cast<double>(coordinator->GetTotals().used_bytes) / static_cast<double>(tokens);
    }
    StepBuilder builder;
    requests->Advance(builder);
    for (int row = 0; row < batch; ++row) builder.Draft(row, {flags.max_draft});
    StepInput step = builder.Build(kClient);
    if (policy == "ngram") step.drafts.threshold = batch * flags.max_draft / 2;
    DRAFTD_RETURN_IF_ERROR(Send(*coordinator, step, output));
    if (number < 0) continue;
    DRAFTD_ASSIGN_OR_RETURN(result.micros.emplace_back(), timed.last_micros());
    result.not_ready += std::ranges::count(output.sources, Source::kNotReady);
  }
  return result;
}

absl::Status Run(const Flags& flags) {
  DRAFTD_ASSIGN_OR_RETURN(Material material, flags.recording.empty()
                                                 ? Material::OfTraces(flags.traces)
                                                 : Material::OfRecording(flags.recording));
  std::cout << "policy      context  batch   p50 us   p99 us  bytes/token  not ready  device\n";
  for (const std::string& policy : flags.policies) {
    for (const int context : flags.contexts) {
      if (flags.worst_case) material = {Text::WorstCase(context + 8 * kWarmUpSteps)};
      for (const int batch : flags.batches) {
        DRAFTD_ASSIGN_OR_RETURN(Result result,
                                policy == "index"
                                    ? MeasureIndex(flags, material.text, context, batch)
                                    : MeasureSteps(flags, material, policy, context, batch));
        std::vector<double>& micros = result.micros;
        std::ranges::sort(micros);
        std::cout << absl::StrFormat("%-10s %8d %6d %8.1f %8.1f %12.1f %10d  %s\n", policy, context,
                                     batch, micros[micros.size() / 2],
                                     micros[micros.size() * 99 / 100], result.bytes_per_token,
                                     result.not_ready, result.device)
                  << std::flush;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace draftd::bench

int main(int argc, char** argv) {
  draftd::bench::Flags flags;
  CLI::App app("Times the kernels of one decode step. Lists are apart by commas.");
  app.option_defaults()->always_capture_default();
  CLI::App* const source = app.add_option_group("source")->require_option(1);
  source->add_option("traces", flags.traces, "Trace files to take text from");
  source->add_option("--recording", flags.recording, "A live model's steps, with their forecasts");
  app.add_option("--device", flags.device)->check(CLI::IsMember({"cpu", "cuda"}));
  const auto add_list = [&](const char* name, auto& values) {
    return app.add_option(name, values)->delimiter(',')->allow_extra_args(false);
  };
  add_list("--policy", flags.policies)->check(CLI::IsMember(draftd::bench::kSubjects));
  add_list("--context", flags.contexts)->check(CLI::PositiveNumber);
  add_list("--batch", flags.batches)->check(CLI::PositiveNumber);
  app.add_option("--cpu-threads", flags.cpu_threads)->check(CLI::PositiveNumber);
  app.add_option("--steps", flags.steps)->check(CLI::PositiveNumber);
  app.add_option("--max-draft", flags.max_draft)->check(CLI::PositiveNumber);
  app.add_flag("--tree", flags.tree, "For blend");
  app.add_option("--corpus-tokens", flags.corpus_tokens, "For blend");
  app.add_flag("--worst-case", flags.worst_case,
               "In place of the traces, one token repeated and then a new one");
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = draftd::bench::Run(flags);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
