#include "tools/train/recording.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/trace/text_file.h"
#include "draftd/v1/draftd.pb.h"
#include "server/core/checks.h"

namespace draftd::train {
namespace {

ForecastColumns ColumnsOf(const v1::Forecasts& wire) {
  return {Column(wire.ids()),        Column(wire.lengths()),   Column(wire.counts()),
          Column(wire.widths()),     Column(wire.tokens()),    Column(wire.parents()),
          Column(wire.top_tokens()), Column(wire.top_logits())};
}

// Takes a request's passes off the columns, and adds them to `all` as one row.
absl::Status TakePasses(uint64_t id, int32_t text_length, ForecastColumns& columns,
                        std::vector<std::vector<ForwardPass>>& all) {
  std::vector<ForwardPass>& passes = all.emplace_back();
  while (!columns.ids.empty() && columns.ids.front() == id) {
    passes.push_back(columns.TakeFront());
    DRAFTD_RETURN_IF_ERROR(CheckPass(passes.back(), text_length, kMaxVocabSize));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LiveRecording> ReadLiveRecording(const std::string& path) {
  const absl::Status damaged = absl::InvalidArgumentError(
      absl::StrCat(Escaped(path), " is not a recording from draftd-record, or is cut short"));
  DRAFTD_ASSIGN_OR_RETURN(const std::string bytes, trace::ReadDecompressed(path));
  const auto step = std::make_shared<v1::StepRequest>();
  if (!step->ParseFromString(bytes)) return damaged;
  ForecastColumns columns = ColumnsOf(step->forecasts());
  ForecastColumns of_head = ColumnsOf(step->head_forecasts());
  const Limits any = {.step_rows = std::numeric_limits<int32_t>::max()};
  if (step->opens().empty() || step->appends().counts_size() != step->opens_size() ||
      !CheckForecastColumns(columns, any).ok() || !CheckForecastColumns(of_head, any).ok()) {
    return damaged;
  }
  LiveRecording recording = {.storage = step};
  std::span<const int32_t> responses = Column(step->appends().tokens());
  for (const v1::Open& open : step->opens()) {
    const int32_t count = step->appends().counts(static_cast<int>(recording.trace.size()));
    if (count < 1 || count > std::ssize(responses)) return damaged;
    recording.trace.push_back({.prompt = {open.tokens().begin(), open.tokens().end()},
                               .response = {responses.begin(), responses.begin() + count}});
    responses = responses.subspan(count);
    const int32_t length = open.tokens_size() + count;
    absl::Status status = TakePasses(open.id(), length, columns, recording.passes);
    if (step->has_head_forecasts()) {
      status.Update(TakePasses(open.id(), length, of_head, recording.head_passes));
    }
    if (!status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(Escaped(path), ", request ", open.id(), ": ", status.message()));
    }
  }
  return recording;
}

}  // namespace draftd::train
