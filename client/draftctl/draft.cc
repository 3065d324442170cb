#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/grammar.h"
#include "client/draftctl/npy.h"
#include "client/trace/token_files.h"
#include "draftd/session.h"

namespace draftd::ctl {
namespace {

absl::Status AddMasks(const std::string& path, v1::Drafts& drafts) {
  DRAFTD_ASSIGN_OR_RETURN(const Npy masks, ReadNpy(path));
  const MatrixView& view = masks.matrix.view();
  if (view.dtype != Dtype::kInt32) return absl::InvalidArgumentError("--bitmask must be int32");
  drafts.add_mask_counts(static_cast<int32_t>(view.rows));
  drafts.add_mask_words(static_cast<int32_t>(view.columns));
  const auto* words = reinterpret_cast<const uint32_t*>(view.data);
  drafts.mutable_masks()->Assign(words, words + view.rows * view.columns);
  return absl::OkStatus();
}

Report Origins(const v1::DraftResults& results) {
  Report origins = Report::array();
  for (int i = 0; i < std::min(results.origin_sources_size(), results.origin_positions_size());
       ++i) {
    origins.push_back({{"token", results.tokens(i)},
                       {"source", Name(static_cast<v1::Source>(results.origin_sources(i)))},
                       {"position", results.origin_positions(i)}});
  }
  return origins;
}

absl::Status AddGrammar(const DraftCommand& command, v1::Open& open) {
  if (command.grammar.vocabulary.empty()) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(const v1::Open settings, GrammarSettings(command.grammar));
  open.MergeFrom(settings);
  v1::Grammar& grammar = *open.mutable_grammar();
  if (command.schema) return ReadSource(*command.schema, *grammar.mutable_json_schema());
  if (command.ebnf) return ReadSource(*command.ebnf, *grammar.mutable_ebnf());
  if (command.structural_tag) {
    return ReadSource(*command.structural_tag, *grammar.mutable_structural_tag());
  }
  if (!command.regex) {
    return absl::InvalidArgumentError(
        "--vocabulary needs --schema, --regex, --ebnf or --structural-tag");
  }
  grammar.set_regex(*command.regex);
  return absl::OkStatus();
}

absl::Status FillStep(const GlobalFlags& global, const DraftCommand& command,
                      v1::StepRequest& step) {
  v1::Open& open = *step.add_opens();
  DRAFTD_ASSIGN_OR_RETURN(open, OpenSettings(global, command.draft));
  if (command.tokens_file) {
    DRAFTD_ASSIGN_OR_RETURN(const trace::Tokens tokens,
                            trace::ReadTokensFile(*command.tokens_file));
    open.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  } else {
    DRAFTD_RETURN_IF_ERROR(SetTokens("--tokens", command.tokens, open.mutable_tokens()));
  }
  open.set_output_length(command.output_length);
  DRAFTD_RETURN_IF_ERROR(SetTokens("--hint", command.hint, open.mutable_hint()));
  DRAFTD_RETURN_IF_ERROR(AddGrammar(command, open));

  v1::Drafts& drafts = *step.mutable_drafts();
  drafts.add_ids(open.id());
  if (command.tokens_left) drafts.add_tokens_left(*command.tokens_left);
  DRAFTD_RETURN_IF_ERROR(
      SetTokens("--provisional", command.provisional, drafts.mutable_provisional_tokens()));
  drafts.add_provisional_counts(drafts.provisional_tokens_size());
  if (!command.bitmask.empty()) DRAFTD_RETURN_IF_ERROR(AddMasks(command.bitmask, drafts));
  drafts.set_explain(command.explain);
  step.set_wait(true);
  step.set_last(true);
  return absl::OkStatus();
}

// Takes the open out of the step, and sends it ahead. Each pass then needs a step of its own.
absl::Status SendForecasts(const std::string& path, client::Session& session,
                           std::chrono::microseconds timeout, v1::StepRequest& draft) {
  DRAFTD_ASSIGN_OR_RETURN(const auto passes, trace::ReadPasses(path));
  client::Step step;
  const auto send = [&] {
    client::Reply reply;
    step.message().set_wait(true);
    DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, timeout));
    step.Clear();
    return reply.FirstError();
  };
  step.message().mutable_opens()->Swap(draft.mutable_opens());
  DRAFTD_RETURN_IF_ERROR(send());
  for (const trace::RecordedPass& pass : passes) {
    step.Forecast(draft.drafts().ids(0), pass.length,
                  {pass.tokens, pass.parents, pass.top_tokens, pass.top_logits, pass.is_heads});
    if (const absl::Status status = send(); !status.ok()) {
      return {status.code(),
              absl::StrCat(trace::Describe(path, pass.place), ": ", status.message())};
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Report> Draft(const GlobalFlags& global, const DraftCommand& command) {
  client::Step step;
  DRAFTD_RETURN_IF_ERROR(FillStep(global, command, step.message()));
  const client::Connection connection = Connect(global);
  client::Session session(connection, "draftctl");
  if (!command.forecasts.empty()) {
    DRAFTD_RETURN_IF_ERROR(
        SendForecasts(command.forecasts, session, connection.timeout(), step.message()));
  }
  client::Reply reply;
  DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
  DRAFTD_RETURN_IF_ERROR(reply.FirstError());
  if (const auto& errors = reply.message().grammar_errors(); !errors.empty()) {
    return absl::InvalidArgumentError(errors[0].error().message());
  }

  const client::Draft& draft = reply.drafts().front();
  Report report = {{"tokens", draft.tokens},
                   {"match_length", draft.match_length},
                   {"source", Name(draft.source)}};
  if (!draft.parents.empty() || draft.tokens.empty()) {
    report["parents"] = draft.parents;
    report["probabilities"] = draft.probabilities;
  }
  if (!command.bitmask.empty()) {
    report["logits_rows"] = reply.message().drafts().logits_rows();
    report["dead_end"] = draft.dead_end;
  }
  if (command.explain) report["origins"] = Origins(reply.message().drafts());
  return report;
}

}  // namespace draftd::ctl
