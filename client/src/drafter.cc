#include "draftd/drafter.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/process_owned.h"
#include "client/core/client.h"
#include "client/src/draft_rows.h"
#include "client/transport/failing_transport.h"
#include "client/transport/grpc_transport.h"

namespace draftd::client {
namespace {

core::Recovery RecoveryOf(const DrafterOptions& options) {
  return {options.misses,    options.reopens_per_step, options.jitter, options.open_tokens_per_step,
          options.reconnect, options.patience};
}

// The columns of a message that Step has written.
core::DraftSettings SettingsIn(const v1::Drafts& drafts) {
  return {.max_draft = Column(drafts.max_draft()),
          .tokens_left = Column(drafts.tokens_left()),
          .provisional_counts = Column(drafts.provisional_counts()),
          .provisional_tokens = Column(drafts.provisional_tokens()),
          .mask_counts = Column(drafts.mask_counts()),
          .mask_words = Column(drafts.mask_words()),
          .masks = Column(drafts.masks())};
}

// For each of a draft's rows of logits, the tokens between it and the history.
std::vector<std::vector<int32_t>> PathsOf(std::span<const int32_t> provisional,
                                          const Draft& draft) {
  std::vector<std::vector<int32_t>> paths(1);
  const auto add = [&](size_t parent, int32_t token) {
    paths.push_back(paths[std::min(parent, paths.size() - 1)]);
    paths.back().push_back(token);
  };
  for (const int32_t token : provisional) add(paths.size() - 1, token);
  for (size_t i = 0; i < draft.tokens.size(); ++i) {
    add(provisional.size() + (draft.parents.empty() ? i : draft.parents[i] + 1), draft.tokens[i]);
  }
  return paths;
}

}  // namespace

void LogToStandardError(bool is_warning, const std::string& line) {
  if (is_warning) std::fprintf(stderr, "draftd: %s\n", line.c_str());
}

class Drafter::Impl {
 public:
  Impl(Connection connection, DrafterOptions options)
      : options_(std::move(options)),
        transport_(MakeTransport(std::move(connection), LateReplies::kWatched).release()),
        core_(*transport_, options_.name, RecoveryOf(options_)) {}

  ~Impl() { core().Shutdown(Clock::now() + std::chrono::milliseconds(200)); }

  // For any call that may use the transport.
  core::Client& core() {
    if (transport_.get_deleter().forked()) {
      transport_ = ProcessOwned<core::Transport>(new FailingTransport(
          {core::Code::kFailedPrecondition, "gRPC does not work in a forked process"}));
      core_.StartOver(*transport_);
    }
    return core_;
  }
  core::Requests& requests() { return core_.requests(); }
  core::Journal& journal() { return core_.journal(); }

  void Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows, StepOptions options) {
    const Deadline start = Clock::now();
    asked_.Clear();
    std::vector<int32_t> nothing;
    core::DraftSettings settings;
    if (rows.size() == ids.size()) {
      for (const DraftRow& row : rows) asked_.Draft(0, row);
      settings = SettingsIn(asked_.message().drafts());
    } else if (!rows.empty()) {
      // Drafts that took no notice of their masks would be worse than none.
      journal().RowError(
          {core::Code::kInvalidArgument,
           absl::StrCat("there are ", rows.size(), " rows for ", ids.size(), " ids")});
      nothing.resize(ids.size());
      settings.max_draft = nothing;
    }
    settings.want_masks = options.want_masks;
    settings.wait_for_index = options.wait;
    ids_.assign(ids.begin(), ids.end());
    step_ = core().Submit(ids, settings, start, start + options_.deadline);
    Report();
  }

  const std::vector<Draft>& Collect() {
    drafts_.clear();
    if (step_) SplitIntoRows(core().Collect(*step_), drafts_);
    Report();
    return drafts_;
  }

  v1::MaskPositions Positions() {
    Collect();
    v1::MaskPositions positions;
    positions.set_client_id(core_.id());
    positions.set_sequence(core_.sequence());
    const core::DraftSettings asked = SettingsIn(asked_.message().drafts());
    std::span<const int32_t> provisional = asked.provisional_tokens;
    for (size_t row = 0; row < drafts_.size(); ++row) {
      const size_t count = asked.provisional_counts.empty() ? 0 : asked.provisional_counts[row];
      for (const auto& path : PathsOf(provisional.first(count), drafts_[row])) {
        positions.add_ids(requests().WireId(ids_[row]));
        positions.add_lengths(requests().Length(ids_[row]));
        positions.add_path_counts(static_cast<int32_t>(path.size()));
        positions.mutable_path_tokens()->Add(path.begin(), path.end());
      }
      provisional = provisional.subspan(count);
    }
    return positions;
  }

  // Passes on what the core has to tell.
  void Report() {
    const core::Counts& counts = journal().counts;
    const bool failed = counts.faults != stats_.faults || counts.row_errors != stats_.row_errors;
    stats_ = {.steps = counts.steps,
              .timeouts = counts.timeouts,
              .skipped = counts.skipped,
              .faults = counts.faults,
              .row_errors = counts.row_errors,
              .reopens = counts.reopens,
              .drafted_tokens = counts.drafted_tokens,
              .accepted_tokens = counts.accepted_tokens,
              .last_error = failed ? ToStatus(journal().last_error) : stats_.last_error,
              .late_drafts = counts.late_drafts};
    for (const core::LogLine& line : journal().TakeLines()) {
      if (!options_.log) continue;
      options_.log(line.is_warning(),
                   absl::StrCat(line.headline(), ": ", absl::CHexEscape(line.detail.message)));
    }
  }
  const DrafterStats& stats() const { return stats_; }

 private:
  const DrafterOptions options_;
  ProcessOwned<core::Transport> transport_;
  core::Client core_;
  DrafterStats stats_;
  Step asked_;
  std::vector<uint64_t> ids_;
  std::shared_ptr<core::PendingStep> step_;  // The last that was submitted.
  std::vector<Draft> drafts_;
};

Drafter::Drafter(Connection connection, DrafterOptions options)
    : impl_(std::make_unique<Impl>(std::move(connection), std::move(options))) {}
Drafter::~Drafter() = default;

bool Drafter::WaitReady(std::chrono::microseconds timeout) {
  const bool ready = impl_->core().WaitReady(Clock::now() + timeout);
  impl_->Report();
  return ready;
}

void Drafter::Open(uint64_t id, std::span<const int32_t> tokens, const v1::Open& settings) {
  v1::Open rest = settings;
  rest.clear_id();
  rest.clear_tokens();
  rest.clear_output_length();
  impl_->requests().Open(id, rest.SerializeAsString(), tokens, settings.output_length());
}

void Drafter::Truncate(uint64_t id, int32_t length) {
  if (impl_->requests().Truncate(id, length)) return;
  impl_->journal().RowError(
      {core::Code::kInvalidArgument,
       absl::StrCat("request ", id, " is not open, or cannot be cut to ", length, " tokens")});
  impl_->Report();
}

void Drafter::Append(uint64_t id, std::span<const int32_t> tokens) {
  impl_->requests().Append(id, tokens);
  impl_->Report();
}

void Drafter::Close(uint64_t id) { impl_->requests().Close(id); }

void Drafter::Forecast(uint64_t id, const ForwardPass& pass) {
  impl_->requests().Forecast(pass.is_heads ? core::kHead : core::kModel, id, ToCore(pass));
  impl_->Report();
}

void Drafter::ExpectStep() { impl_->core().ExpectStep(); }

void Drafter::Submit(std::span<const uint64_t> ids, std::span<const DraftRow> rows,
                     StepOptions options) {
  impl_->Submit(ids, rows, options);
}

const std::vector<Draft>& Drafter::Collect() { return impl_->Collect(); }

v1::MaskPositions Drafter::Positions() { return impl_->Positions(); }

absl::Status Drafter::error(uint64_t id) const { return ToStatus(impl_->requests().ErrorOf(id)); }
bool Drafter::on_lane() const { return impl_->core().on_lane(); }
const DrafterStats& Drafter::stats() const { return impl_->stats(); }

}  // namespace draftd::client
