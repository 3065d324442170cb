#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/report.h"
#include "draftd/session.h"
#include "tools/trace/token_files.h"

namespace draftd::ctl {
namespace {

absl::Status FillStep(const DraftCommand& command, v1::StepRequest& step) {
  v1::Open& open = *step.add_opens();
  DRAFTD_ASSIGN_OR_RETURN(open, OpenSettings(command.draft));
  if (command.tokens_file) {
    DRAFTD_ASSIGN_OR_RETURN(const trace::Tokens tokens,
                            trace::ReadTokensFile(*command.tokens_file));
    open.mutable_tokens()->Assign(tokens.begin(), tokens.end());
  } else {
    DRAFTD_RETURN_IF_ERROR(SetTokens("--tokens", command.tokens, open.mutable_tokens()));
  }
  open.set_output_length(command.output_length);
  DRAFTD_RETURN_IF_ERROR(SetTokens("--hint", command.hint, open.mutable_hint()));

  v1::Drafts& drafts = *step.mutable_drafts();
  drafts.add_ids(open.id());
  if (command.tokens_left) drafts.add_tokens_left(*command.tokens_left);
  DRAFTD_RETURN_IF_ERROR(
      SetTokens("--provisional", command.provisional, drafts.mutable_provisional_tokens()));
  drafts.add_provisional_counts(drafts.provisional_tokens_size());
  step.set_wait(true);
  step.set_last(true);
  return absl::OkStatus();
}

}  // namespace

absl::Status Draft(const GlobalFlags& global, const DraftCommand& command) {
  client::Step step;
  DRAFTD_RETURN_IF_ERROR(FillStep(command, step.message()));
  const client::Connection connection = Connect(global);
  client::Session session(connection, "draftctl");
  client::Reply reply;
  DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
  DRAFTD_RETURN_IF_ERROR(reply.FirstError());

  const client::Draft& draft = reply.drafts().front();
  Report report = {{"tokens", draft.tokens},
                   {"match_length", draft.match_length},
                   {"source", Name(draft.source)}};
  if (!draft.parents.empty() || draft.tokens.empty()) {
    report["parents"] = draft.parents;
    report["probabilities"] = draft.probabilities;
  }
  Print(report, global.json);
  return absl::OkStatus();
}

}  // namespace draftd::ctl
