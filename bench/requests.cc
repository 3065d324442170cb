#include "bench/requests.h"

#include <algorithm>
#include <random>

#include "base/status_macros.h"

namespace draftd::bench {
namespace {

class ReadingRequests final : public Requests {
 public:
  ReadingRequests(const trace::Text& text, draftd::Open settings, int context, int batch)
      : text_(text), settings_(std::move(settings)), lengths_(batch, context) {
    if (!settings_.corpus.name.empty()) settings_.publish = Publish::kRunning;
  }

  bool Open(StepBuilder& step) override {
    if (std::exchange(opened_, true)) return false;
    for (int row = 0; row < batch(); ++row) {
      const trace::Tokens prompt = text_.Slice(row, batch(), 0, lengths_[row]);
      draftd::Open open = settings_;
      open.id = row;
      open.tokens = prompt;
      step.Open(open);
    }
    return true;
  }

  void Advance(StepBuilder& step) override {
    for (int row = 0; row < batch(); ++row) {
      const int count = std::uniform_int_distribution(3, 5)(random_);
      step.Append(row, lengths_[row], text_.Slice(row, batch(), lengths_[row], count));
      lengths_[row] += count;
    }
  }

 private:
  int batch() const { return static_cast<int>(lengths_.size()); }

  const trace::Text& text_;
  draftd::Open settings_;
  std::vector<int32_t> lengths_;
  bool opened_ = false;
  std::mt19937 random_{1};
};

// They publish nothing, since another row may be given the same answer.
class ReplayedRequests final : public Requests {
 public:
  ReplayedRequests(const Material& material, draftd::Open settings, int context, int batch)
      : material_(material), settings_(std::move(settings)), context_(context), rows_(batch) {}

  bool Open(StepBuilder& step) override {
    bool any = false;
    for (size_t id = 0; id < rows_.size(); ++id) {
      if (rows_[id].passes.size() > 1) continue;
      Begin(id, step);
      any = true;
    }
    return any;
  }

  void Advance(StepBuilder& step) override {
    for (size_t id = 0; id < rows_.size(); ++id) {
      Replayed& row = rows_[id];
      ForwardPass pass = row.passes.front();
      row.passes = row.passes.subspan(1);
      const int32_t count = row.passes.front().length - pass.length;
      pass.length += row.padding;
      step.Append(id, pass.length, std::span(row.text).subspan(pass.length, count));
      step.Forecast(id, pass);
    }
  }

 private:
  struct Replayed {
    trace::Tokens text;
    int32_t padding = 0;
    std::span<const ForwardPass> passes;  // That are still to come.
  };

  void Begin(size_t id, StepBuilder& step) {
    const size_t number = begun_++ % material_.replayed.trace.size();
    const trace::Recording& recorded = material_.replayed.trace[number];
    Replayed& row = rows_[id];
    row.padding = std::max(context_ - static_cast<int32_t>(recorded.prompt.size()), 0);
    row.text = material_.text.Slice(0, 1, begun_ * row.padding, row.padding);
    row.text.insert(row.text.end(), recorded.prompt.begin(), recorded.prompt.end());
    draftd::Open open = settings_;
    open.id = id;
    open.tokens = row.text;
    open.replace = true;
    step.Open(open);
    row.text.insert(row.text.end(), recorded.response.begin(), recorded.response.end());
    row.passes = material_.replayed.passes[number];
  }

  const Material& material_;
  const draftd::Open settings_;
  const int32_t context_;
  std::vector<Replayed> rows_;
  size_t begun_ = 0;
};

}  // namespace

absl::StatusOr<Material> Material::OfTraces(const std::vector<std::string>& paths) {
  DRAFTD_ASSIGN_OR_RETURN(trace::Text text, trace::Text::Read(paths));
  return Material{std::move(text)};
}

absl::StatusOr<Material> Material::OfRecording(const std::string& path) {
  DRAFTD_ASSIGN_OR_RETURN(const train::LiveRecording all, train::ReadLiveRecording(path));
  const size_t half = all.trace.size() / 2;
  Material material = {trace::Text::Of(std::span(all.trace).first(half)), {.storage = all.storage}};
  for (size_t i = half; i < all.trace.size(); ++i) {
    if (all.passes[i].size() < 2) continue;
    material.replayed.trace.push_back(all.trace[i]);
    material.replayed.passes.push_back(all.passes[i]);
  }
  if (half > 0 && !material.replayed.trace.empty()) return material;
  return absl::InvalidArgumentError("the recording needs an answer in each of its halves");
}

std::unique_ptr<Requests> MakeRequests(const Material& material, const Open& settings, int context,
                                       int batch) {
  if (material.replayed.trace.empty()) {
    return std::make_unique<ReadingRequests>(material.text, settings, context, batch);
  }
  return std::make_unique<ReplayedRequests>(material, settings, context, batch);
}

}  // namespace draftd::bench
