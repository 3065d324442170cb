#include "tools/train/recording.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "base/column.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/trace/text_file.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd::train {
namespace {

ForecastColumns ColumnsOf(const v1::Forecasts& wire) {
  return {Column(wire.ids()),        Column(wire.lengths()),   Column(wire.counts()),
          Column(wire.widths()),     Column(wire.tokens()),    Column(wire.parents()),
          Column(wire.top_tokens()), Column(wire.top_logits())};
}

std::vector<ForwardPass> TakePasses(uint64_t id, ForecastColumns& columns) {
  std::vector<ForwardPass> passes;
  while (!columns.ids.empty() && columns.ids.front() == id) passes.push_back(columns.TakeFront());
  return passes;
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
    recording.passes.push_back(TakePasses(open.id(), columns));
    if (step->has_head_forecasts()) recording.head_passes.push_back(TakePasses(open.id(), of_head));
  }
  return recording;
}

}  // namespace draftd::train
