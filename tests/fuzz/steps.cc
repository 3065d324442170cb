// Steps from the wire, through validation, into a small coordinator. Random bytes would rarely make
// columns that fit, so most of a step is built row by row, and raw bytes are then merged into it.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <bit>
#include <numeric>

#include "draftd/step.h"
#include "kernels/backend/cpu_backend.h"
#include "proto/parsing/part_limit.h"
#include "server/service/wire.h"
#include "tests/fuzz/targets.h"

namespace draftd::fuzz {
namespace {

constexpr int kIds = 4;
constexpr char kClient[] = "fuzz";

std::vector<int32_t> SomeTokens(Input& input) {
  std::vector<int32_t> tokens(input.Below(8));
  for (int32_t& token : tokens) token = input.Mostly(6);
  // Long texts take other paths, and would take too many bytes to spell out.
  for (int doublings = input.Below(32) - 23; doublings > 0; --doublings) {
    const std::vector<int32_t> copy = tokens;
    tokens.insert(tokens.end(), copy.begin(), copy.end());
  }
  return tokens;
}

void AddOpen(Input& input, uint64_t id, client::Step& step) {
  v1::Open& open = step.Open(id, SomeTokens(input));
  v1::DraftOptions& options = *open.mutable_options();
  options.set_policy(static_cast<v1::Policy>(input.Mostly(4)));
  const auto chosen = [bits = input.Below(256)](int bit) { return (bits >> bit & 1) != 0; };
  open.set_replace(chosen(0));
  if (chosen(1)) open.set_output_length(input.Mostly(4));
  if (chosen(2)) options.set_min_ngram(input.Mostly(4));
  if (chosen(3)) options.set_max_ngram(input.Mostly(8));
  if (chosen(4)) {
    (options.policy() == v1::POLICY_NGRAM) ? options.set_split_prompt(true)
                                           : options.set_tree(true);
  }
  if (chosen(5)) {
    for (const int32_t token : SomeTokens(input)) open.add_hint(token);
    open.add_stop_tokens(input.Mostly(6));
  }
  if (chosen(6)) open.set_vocab_size(input.Mostly(70));
  if (chosen(7)) {
    open.set_corpus(input.Below(2) == 0 ? "a" : "b");
    open.set_publish(static_cast<v1::Publish>(input.Mostly(3)));
  }
}

void AddDraft(Input& input, uint64_t id, client::Step& step) {
  const std::vector<int32_t> provisional =
      input.Below(4) == 0 ? SomeTokens(input) : std::vector<int32_t>();
  const int32_t words = 1 + input.Below(3);
  std::vector<uint32_t> masks(input.Below(4) == 1 ? words * input.Below(5) : 0);
  for (uint32_t& word : masks) word = input.Mostly(64);
  step.Draft(id, {input.Mostly(12), input.Mostly(200), provisional, words, masks});
}

void AddForecasts(Input& input, uint64_t id, int32_t length, client::Step& step) {
  const std::vector<int32_t> tokens = SomeTokens(input);
  std::vector<int32_t> parents(std::min<size_t>(tokens.size(), 200));
  for (int32_t i = 0; i < std::ssize(parents); ++i) {
    const int32_t parent = input.Mostly(i + 1);
    parents[i] = parent == i ? -1 : parent;
  }
  std::vector<int32_t> top_tokens((1 + parents.size()) * input.Below(10));
  std::vector<float> top_logits;
  for (int32_t& token : top_tokens) {
    token = input.Mostly(6);
    const int32_t bits = input.Mostly(8);
    top_logits.push_back(bits >= 0 && bits < 8 ? static_cast<float>(bits)
                                               : std::bit_cast<float>(bits));
  }
  step.Forecast(id, input.Mostly(length + 1),
                {tokens, parents, top_tokens, top_logits, /*is_heads=*/input.Below(2) == 1});
}

void MergeRawBytes(absl::string_view bytes, v1::StepRequest& message) {
  google::protobuf::io::ArrayInputStream stream(bytes.data(), static_cast<int>(bytes.size()));
  // Said to be large, so that it is counted.
  if (!CheckParts(*message.GetDescriptor(), SIZE_MAX, stream).ok()) return;
  v1::StepRequest extra;
  if (extra.ParseFromString(std::string(bytes))) message.MergeFrom(extra);
}

client::Step SomeStep(Input& input, Coordinator& coordinator) {
  client::Step step;
  v1::StepRequest& message = step.message();
  while (const int kind = input.Below(12)) {
    const uint64_t id = input.Below(kIds);
    const auto length = static_cast<int32_t>(
        coordinator.ReadHistory(kClient, id).value_or(std::vector<Token>()).size());
    if (kind == 1) AddOpen(input, id, step);
    if (kind == 2) step.Fork(id, input.Below(kIds));
    if (kind == 3) step.Truncate(id, input.Mostly(length + 1));
    if (kind == 4) step.Append(id, length, SomeTokens(input));
    if (kind == 5) step.Append(id, input.Mostly(length + 2), SomeTokens(input));
    if (kind == 6) AddDraft(input, id, step);
    if (kind == 7) step.Close(id);
    if (kind == 8) message.mutable_drafts()->set_threshold(input.Mostly(20));
    if (kind == 9) message.mutable_drafts()->set_token_budget(input.Mostly(20));
    if (kind == 10) AddForecasts(input, id, length, step);
    if (kind == 11) {
      MergeRawBytes(input.Take(input.Below(64)), message);
      break;
    }
  }
  message.set_client_id(kClient);
  message.set_wait(input.Below(4) != 1);
  message.mutable_drafts()->set_explain(input.Below(2) == 1);
  if (input.Below(2) == 1) message.mutable_drafts()->set_blank_id(0);
  return step;
}

std::vector<absl::StatusOr<std::vector<Token>>> Histories(Coordinator& coordinator) {
  std::vector<absl::StatusOr<std::vector<Token>>> histories(kIds);
  for (int id = 0; id < kIds; ++id) {
    if (auto history = coordinator.ReadHistory(kClient, id); history.ok()) histories[id] = history;
  }
  return histories;
}

}  // namespace

void Steps(Input input) {
  const Limits limits = {.memory_bytes = size_t{1} << (15 + input.Below(8)),
                         .request_tokens = 4096,
                         .step_rows = 16,
                         .client_requests = 8,
                         .corpus_bytes = 32 << 10};
  const auto coordinator =
      Coordinator::Create(MakeCpuBackend(), {.limits = limits, .index_threads = 1}).value();
  std::vector<Open> opens;
  StepOutput output;
  v1::StepReply reply;
  while (!input.empty()) {
    client::Step wire = SomeStep(input, *coordinator);
    const StepInput step = service::FromWire(wire.message(), {}, opens);
    const auto before = Histories(*coordinator);
    const absl::Status status = coordinator->Step(step, output);
    service::ToWire(step, status, output, reply);
    if (!status.ok()) {
      Require(Histories(*coordinator) == before, "a refused step changes nothing");
      continue;
    }
    Require(output.counts.size() == step.drafts.ids.size(), "each row has a draft");
    Require(std::reduce(output.counts.begin(), output.counts.end()) == std::ssize(output.tokens),
            "the counts fit the tokens");
    Require(std::ranges::all_of(output.tokens, [](Token token) { return token >= 0; }),
            "only tokens are drafted");
    Require(coordinator->GetUsage().used_bytes <= limits.memory_bytes, "the budget holds");
  }
  Require(coordinator->fatal_error().ok(), "no batch fails");
}

}  // namespace draftd::fuzz
