#include "client/core/reply.h"

#include <algorithm>

#include "client/core/fields.h"
#include "client/core/too_old.h"
#include "client/core/wire.h"

namespace draftd::client::core {
namespace {

// Never OK, whatever code the daemon sent.
Error ReadError(std::string_view message) {
  const auto code = static_cast<Code>(FieldIn(message, field::Error::kCode).number());
  return {code == Code::kOk ? Code::kUnknown : code,
          std::string(FieldIn(message, field::Error::kMessage).bytes())};
}

RowError ReadRowError(std::string_view message) {
  return {static_cast<RowError::Section>(FieldIn(message, field::RowError::kSection).number()),
          FieldIn(message, field::RowError::kId).fixed64(),
          ReadError(FieldIn(message, field::RowError::kError).bytes())};
}

std::optional<StepLimits> ReadLimits(std::string_view message) {
  if (IsTooOld(message)) return std::nullopt;
  StepLimits limits;
  for (WireReader in(message); in.Next();) {
    const size_t value = std::clamp<uint64_t>(in.number(), 1, INT32_MAX);
    if (in.field() == field::Limits::kMaxStepRows) limits.rows = value;
    if (in.field() == field::Limits::kMaxMessageBytes) limits.bytes = value;
    if (in.field() == field::Limits::kMaxHeadForecasts) limits.head_forecasts = value;
  }
  return limits;
}

bool ReadDrafts(std::string_view message, DraftColumns& drafts) {
  using Results = field::DraftResults;
  WireReader in(message);
  while (in.Next()) {
    if (in.field() == Results::kCounts) in.AppendTo(drafts.counts);
    if (in.field() == Results::kMatchLengths) in.AppendTo(drafts.match_lengths);
    if (in.field() == Results::kSources) in.AppendTo(drafts.sources);
    if (in.field() == Results::kTokens) in.AppendTo(drafts.tokens);
    if (in.field() == Results::kParents) in.AppendTo(drafts.parents);
    if (in.field() == Results::kProbabilities) in.AppendTo(drafts.probabilities);
    if (in.field() == Results::kDeadEnds) in.AppendTo(drafts.dead_ends);
    if (in.field() == Results::kMaskCounts) in.AppendTo(drafts.mask_counts);
    if (in.field() == Results::kMaskWords) in.AppendTo(drafts.mask_words);
    if (in.field() == Results::kMasks) in.AppendTo(drafts.masks);
  }
  return in.ok();
}

}  // namespace

void DraftColumns::Pad(size_t rows) {
  for (auto* column : {&counts, &match_lengths, &sources}) column->resize(rows);
  if (mask_counts.empty()) return;
  for (auto* column : {&mask_counts, &mask_words}) column->resize(rows);
}

Error Reply::Parse(std::string_view message, uint64_t sequence, size_t rows) {
  using Fields = field::StepReply;
  uint64_t answered = 0;
  bool whole = true;
  WireReader in(message);
  while (in.Next()) {
    if (in.field() == Fields::kInstanceId) instance_id = in.fixed64();
    if (in.field() == Fields::kSequence) answered = in.number();
    if (in.field() == Fields::kLastChange) last_change = in.number();
    if (in.field() == Fields::kRefusal) return ReadError(in.bytes());
    if (in.field() == Fields::kErrors) errors.push_back(ReadRowError(in.bytes()));
    if (in.field() == Fields::kGrammarErrors) grammar_errors.push_back(ReadRowError(in.bytes()));
    if (in.field() == Fields::kDrafts) whole &= ReadDrafts(in.bytes(), drafts);
    if (in.field() == Fields::kLimits) limits = ReadLimits(in.bytes());
  }
  if (whole && in.ok() && answered == sequence && drafts.Fit(rows)) return {};
  return {Code::kInternal, "the daemon's reply does not fit the step"};
}

}  // namespace draftd::client::core
