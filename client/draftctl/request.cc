#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/draftctl/draft_view.h"
#include "client/draftctl/from_flags.h"

namespace draftd::ctl {
namespace {

// About a third of a terminal.
constexpr uint32_t kTokensForAPerson = 256;

Report RequestReport(const v1::ExplainReply::Request& request, const DraftView& view,
                     bool as_json) {
  const std::span<const int32_t> history = Column(request.history());
  const auto output_length =
      std::min<size_t>(request.length() - request.prompt_length(), history.size());
  const DraftView::Draft& draft = request.last_draft();
  Report report = {{"name", request.name()},
                   {"client", request.client_id()},
                   {"length", request.length()},
                   {"prompt_length", request.prompt_length()}};
  if (request.history_size() < request.length()) {
    report["tokens_left_out"] = request.length() - request.history_size();
  }
  if (as_json) report["history"] = history;
  report["prompt"] = view.Show(history.first(history.size() - output_length));
  report["output"] = view.Show(history.last(output_length));
  report["drafted_at_length"] = draft.history_length();
  if (!draft.provisional_tokens().empty()) {
    report["provisional"] = view.Show(Column(draft.provisional_tokens()));
  }
  report["tokens"] = Column(draft.tokens());
  report["parents"] = Column(draft.parents());
  report["probabilities"] = Column(draft.probabilities());
  view.AddText(draft, report);
  report["passages"] = view.Passages(draft);
  return report;
}

}  // namespace

absl::StatusOr<Report> ShowRequest(const GlobalFlags& global, const RequestCommand& command) {
  DRAFTD_ASSIGN_OR_RETURN(auto decoder, Decoder::Read(command.vocabulary));
  v1::ExplainRequest question;
  question.set_name(command.name);
  question.set_client_id(command.client);
  if (command.last || !global.json) {
    question.set_last_tokens(command.last.value_or(kTokensForAPerson));
  }
  DRAFTD_ASSIGN_OR_RETURN(const v1::ExplainReply reply, Connect(global).Explain(question));
  if (reply.requests().empty()) {
    return absl::NotFoundError(absl::StrCat("no open request is called \"", Escaped(command.name),
                                            "\"; `draftctl inspect CLIENT` lists them"));
  }
  if (reply.found() > reply.requests_size()) {
    std::cerr << "draftctl: showing " << reply.requests_size() << " of " << reply.found()
              << " requests; give more of the name, or --client\n";
  }
  const DraftView view(std::move(decoder), global.json);
  Report requests = Report::array();
  for (const auto& request : reply.requests()) {
    requests.push_back(RequestReport(request, view, global.json));
  }
  if (global.json) return Report::object({{"requests", requests}});
  for (const Report& request : requests) {
    if (&request != &requests.front()) std::cout << '\n';
    Print(request, /*as_json=*/false);
  }
  return Report();
}

}  // namespace draftd::ctl
