#include "client/core/reply.h"

#include <algorithm>
#include <numeric>

#include "client/core/fields.h"
#include "client/core/too_old.h"
#include "client/core/wire.h"

namespace draftd::client::core {
namespace {

// Never OK, whatever code the daemon sent.
Error ReadError(std::string_view message) {
  Error error;
  for (WireReader in(message); in.Next();) {
    if (in.field() == field::Error::kCode) error.code = static_cast<Code>(in.number());
    if (in.field() == field::Error::kMessage) error.message = in.bytes();
  }
  if (error.ok()) error.code = Code::kUnknown;
  return error;
}

RowError ReadRowError(std::string_view message) {
  RowError row = {.error = {Code::kUnknown}};
  for (WireReader in(message); in.Next();) {
    if (in.field() == field::RowError::kSection) {
      row.section = static_cast<RowError::Section>(in.number());
    }
    if (in.field() == field::RowError::kId) row.wire_id = in.fixed64();
    if (in.field() == field::RowError::kError) row.error = ReadError(in.bytes());
  }
  return row;
}

std::optional<StepLimits> ReadLimits(std::string_view message) {
  if (IsTooOld(message)) return std::nullopt;
  StepLimits limits;
  for (WireReader in(message); in.Next();) {
    const size_t value = std::clamp<uint64_t>(in.number(), 1, INT32_MAX);
    if (in.field() == field::Limits::kMaxStepRows) limits.rows = value;
    if (in.field() == field::Limits::kMaxMessageBytes) limits.bytes = value;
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

bool ColumnsFit(const DraftColumns& drafts, size_t rows) {
  const std::vector<int32_t>& counts = drafts.counts;
  return counts.size() == rows && drafts.match_lengths.size() == rows &&
         drafts.sources.size() == rows &&
         (drafts.parents.empty() || drafts.parents.size() == drafts.tokens.size()) &&
         drafts.probabilities.size() == drafts.parents.size() &&
         std::ranges::all_of(counts, [](int32_t count) { return count >= 0; }) &&
         std::accumulate(counts.begin(), counts.end(), size_t{0}) == drafts.tokens.size() &&
         MasksFit(drafts.mask_counts, drafts.mask_words, drafts.masks.size(), rows) &&
         std::ranges::all_of(drafts.dead_ends,
                             [&](int32_t row) { return static_cast<size_t>(row) < rows; });
}

}  // namespace

void DraftColumns::Pad(size_t rows) {
  for (auto* column : {&counts, &match_lengths, &sources}) column->resize(rows);
  if (mask_counts.empty()) return;
  for (auto* column : {&mask_counts, &mask_words}) column->resize(rows);
}

bool MasksFit(std::span<const int32_t> mask_counts, std::span<const int32_t> mask_words,
              size_t words, size_t rows) {
  if (mask_words.size() != mask_counts.size()) return false;
  for (size_t row = 0; row < mask_counts.size(); ++row) {
    const auto taken = static_cast<size_t>(int64_t{mask_counts[row]} * mask_words[row]);
    if (mask_counts[row] < 0 || mask_words[row] < 0 || taken > words) return false;
    words -= taken;
  }
  return words == 0 && (mask_counts.empty() || mask_counts.size() == rows);
}

Error Reply::Parse(std::string_view message, uint64_t sequence, size_t rows) {
  using Fields = field::StepReply;
  uint64_t answered = 0;
  bool whole = true;
  WireReader in(message);
  while (in.Next()) {
    if (in.field() == Fields::kInstanceId) instance_id = in.fixed64();
    if (in.field() == Fields::kSequence) answered = in.number();
    if (in.field() == Fields::kRefusal) return ReadError(in.bytes());
    if (in.field() == Fields::kErrors) errors.push_back(ReadRowError(in.bytes()));
    if (in.field() == Fields::kGrammarErrors) grammar_errors.push_back(ReadRowError(in.bytes()));
    if (in.field() == Fields::kDrafts) whole &= ReadDrafts(in.bytes(), drafts);
    if (in.field() == Fields::kLimits) limits = ReadLimits(in.bytes());
  }
  if (whole && in.ok() && answered == sequence && ColumnsFit(drafts, rows)) return {};
  return {Code::kInternal, "the daemon's reply does not fit the step"};
}

}  // namespace draftd::client::core
