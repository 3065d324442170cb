#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "client/draftctl/draft_view.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/grammar.h"
#include "client/draftctl/npy.h"
#include "client/trace/token_files.h"
#include "draftd/session.h"

namespace draftd::ctl {
namespace {

constexpr char kRequestName[] = "draft";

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
  if (!command.schema && !command.regex && !command.ebnf && !command.structural_tag) {
    return absl::OkStatus();
  }
  DRAFTD_ASSIGN_OR_RETURN(const v1::Open settings, GrammarSettings(command.grammar));
  open.MergeFrom(settings);
  v1::Grammar& grammar = *open.mutable_grammar();
  if (command.schema) return ReadSource(*command.schema, *grammar.mutable_json_schema());
  if (command.ebnf) return ReadSource(*command.ebnf, *grammar.mutable_ebnf());
  if (command.structural_tag) {
    return ReadSource(*command.structural_tag, *grammar.mutable_structural_tag());
  }
  grammar.set_regex(command.regex.value_or(""));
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
  open.set_name(kRequestName);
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

// The session's one request, with its passages.
absl::StatusOr<DraftView::Draft> ExplainedDraft(const client::Connection& connection,
                                                const client::Session& session) {
  v1::ExplainRequest question;
  question.set_name(kRequestName);
  question.set_client_id(session.client_id());
  question.set_last_tokens(0);
  DRAFTD_ASSIGN_OR_RETURN(const v1::ExplainReply reply, connection.Explain(question));
  if (reply.requests().empty()) return absl::AbortedError("the daemon has lost the request");
  return reply.requests(0).last_draft();
}

Report DraftReport(const DraftCommand& command, const client::Reply& reply) {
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
  return report;
}

}  // namespace

absl::StatusOr<Report> Draft(const GlobalFlags& global, const DraftCommand& command) {
  client::Step step;
  DRAFTD_RETURN_IF_ERROR(FillStep(global, command, step.message()));
  DRAFTD_ASSIGN_OR_RETURN(auto decoder, Decoder::Read(command.grammar.vocabulary));
  DRAFTD_RETURN_IF_ERROR(CheckCorpus(global, command.draft));
  const client::Connection connection = Connect(global);
  client::Session session(connection, "draftctl");
  if (!command.forecasts.empty()) {
    DRAFTD_RETURN_IF_ERROR(
        SendForecasts(command.forecasts, session, connection.timeout(), step.message()));
  }
  // A request that is to be explained is closed when the session ends.
  step.message().set_last(!command.explain);
  client::Reply reply;
  DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
  DRAFTD_RETURN_IF_ERROR(reply.FirstError());
  if (const auto& errors = reply.message().grammar_errors(); !errors.empty()) {
    return absl::InvalidArgumentError(errors[0].error().message());
  }

  const v1::DraftResults& results = reply.message().drafts();
  DraftView::Draft draft;
  *draft.mutable_tokens() = results.tokens();
  *draft.mutable_parents() = results.parents();
  *draft.mutable_probabilities() = results.probabilities();
  Report report = DraftReport(command, reply);
  const DraftView view(std::move(decoder), global.json);
  view.AddText(draft, report);
  if (!command.explain) return report;
  // With text, the passages say the same in fewer lines.
  if (global.json || !view.has_text()) report["origins"] = Origins(results);
  DRAFTD_ASSIGN_OR_RETURN(draft, ExplainedDraft(connection, session));
  report["passages"] = view.Passages(draft);
  return report;
}

}  // namespace draftd::ctl
