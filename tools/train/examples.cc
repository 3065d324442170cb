#include "tools/train/examples.h"

#include <algorithm>
#include <random>

#include "client/trace/replay.h"
#include "kernels/backend/cpu_backend.h"
#include "kernels/blend/query.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/step_builder.h"
#include "server/core/checks.h"
#include "tools/train/quoting.h"

namespace draftd::train {
namespace {

template <typename Inputs>
struct Seen {
  void Take(const blend::Query& query) {
    candidates.clear();
    if constexpr (std::is_same_v<Inputs, blend::HeadInputs>) {
      if (!query.opinion.exists()) return;
      inputs = query.head_inputs;
    } else {
      inputs = query.inputs;
    }
    for (int i = 0; i < query.candidate_count(); ++i) candidates.push_back(query.ranked[i].token);
  }

  Inputs inputs;
  std::vector<Token> candidates;
};

// Sends the forward pass that ended with the append's last token, if one did.
void AddForecasts(const Pass& pass, const trace::ReplayStep::Append& append, StepBuilder& step) {
  if (pass.forward_passes.empty()) return;
  const std::vector<ForwardPass>& all = pass.forward_passes[append.id];
  const auto next =
      std::ranges::find(all, append.offset + std::ssize(append.tokens), &ForwardPass::length);
  if (next == all.begin() || next == all.end()) return;
  constexpr size_t kPause = 24;
  const size_t number = next - all.begin() + append.id;
  if (!pass.pausing || number / kPause % 2 == 0) step.Forecast(append.id, next[-1]);
}

// Sends the head's pass that began after the append's last token, if one did.
void AddHead(const Pass& pass, const trace::ReplayStep::Append& append, StepBuilder& step) {
  if (pass.head_passes.empty()) return;
  const std::vector<ForwardPass>& all = pass.head_passes[append.id];
  const auto found =
      std::ranges::find(all, append.offset + std::ssize(append.tokens), &ForwardPass::length);
  if (found != all.end()) step.HeadForecast(append.id, *found);
}

StepBuilder ToStep(std::span<const trace::Recording> trace, const Pass& pass,
                   const trace::ReplayStep& next) {
  StepBuilder step;
  for (const size_t id : next.opens) {
    step.Open({.id = id,
               .tokens = trace[id].prompt,
               .options = {.policy = PolicyId::kBlend, .tree = (id + pass.concurrency) % 2 == 0},
               .corpus = {pass.corpus},
               .publish = *pass.corpus == '\0' ? Publish::kNever : Publish::kRunning});
  }
  for (const auto& append : next.appends) {
    step.Append(append.id, append.offset, append.tokens);
    AddForecasts(pass, append, step);
    AddHead(pass, append, step);
  }
  for (const size_t id : next.drafts) step.Draft(id, {1});
  for (const size_t id : next.closes) step.Close(id);
  return step;
}

template <typename Inputs>
ExampleOf<Inputs> ToExample(const Seen<Inputs>& seen, Token recorded) {
  const auto right = std::ranges::find(seen.candidates, recorded);
  return {seen.inputs, static_cast<int8_t>(seen.candidates.size()),
          static_cast<int8_t>(right == seen.candidates.end() ? blend::kNoneOfThem
                                                             : right - seen.candidates.begin())};
}

absl::Status Load(const Pass& pass, CorpusStore& corpora) {
  if (pass.documents.empty()) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(const auto load, corpora.BeginLoad({pass.corpus}));
  for (const trace::Tokens& document : pass.documents) {
    DRAFTD_RETURN_IF_ERROR(load->Add({.tokens = document}, kMaxVocabSize));
  }
  return corpora.Commit(*load).status();
}

// Each step makes one query and accepts nothing, so every recorded token is asked about, and the
// examples do not depend on the weights that they are to train.
template <typename Inputs>
absl::Status RunPass(std::span<const trace::Recording> trace, const Pass& pass,
                     const blend::NetworkOf<blend::Inputs>& main, std::mt19937_64& random,
                     std::vector<ExampleOf<Inputs>>& examples) {
  std::vector<Seen<Inputs>> rows(pass.concurrency);
  auto backend =
      MakeCpuBackend(blend::Weights{.main = main}, 1,
                     [&](int32_t row, const blend::Query& query) { rows[row].Take(query); });
  DRAFTD_ASSIGN_OR_RETURN(const auto coordinator, Coordinator::Create(std::move(backend), {}));
  DRAFTD_RETURN_IF_ERROR(Load(pass, coordinator->corpora()));
  size_t tokens = 0;
  for (const trace::Recording& recording : trace) tokens += recording.response.size();

  trace::Replay replay(trace, pass.concurrency);
  StepOutput output;
  while (const trace::ReplayStep* next = replay.Next()) {
    const StepBuilder builder = ToStep(trace, pass, *next);
    StepInput step = builder.Build("trainer");
    step.wait = true;
    DRAFTD_RETURN_IF_ERROR(coordinator->Step(step, output));
    if (!output.errors.empty()) return output.errors.front().status;
    for (size_t row = 0; row < next->drafts.size(); ++row) {
      const size_t id = next->drafts[row];
      if (!rows[row].candidates.empty() && random() % tokens < pass.examples) {
        examples.push_back(ToExample(rows[row], replay.Remaining(id).front()));
      }
      replay.Verify(id, {}, {});
    }
  }
  return absl::OkStatus();
}

}  // namespace

template <typename Inputs>
absl::StatusOr<std::vector<ExampleOf<Inputs>>> RunPasses(
    std::span<const trace::Recording> trace, std::initializer_list<Pass> passes, uint64_t seed,
    const blend::NetworkOf<blend::Inputs>& main) {
  std::mt19937_64 random(seed);
  std::vector<ExampleOf<Inputs>> examples;
  for (const Pass& pass : passes) {
    DRAFTD_RETURN_IF_ERROR(pass.quoting ? RunPass(MakeQuotingTrace(trace, pass.examples, random),
                                                  pass, main, random, examples)
                                        : RunPass(trace, pass, main, random, examples));
  }
  return examples;
}

template absl::StatusOr<std::vector<ExampleOf<blend::Inputs>>> RunPasses(
    std::span<const trace::Recording>, std::initializer_list<Pass>, uint64_t,
    const blend::NetworkOf<blend::Inputs>&);
template absl::StatusOr<std::vector<ExampleOf<blend::HeadInputs>>> RunPasses(
    std::span<const trace::Recording>, std::initializer_list<Pass>, uint64_t,
    const blend::NetworkOf<blend::Inputs>&);

}  // namespace draftd::train
