// Puts a step together row by row, for programs that link the coordinator.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "server/core/step.h"

namespace draftd {

// Copies whatever it is given, but for grammars and vocabularies. The calls may come in any order.
class StepBuilder {
 public:
  struct DraftSettings {
    int32_t max_draft = 0;
    int32_t tokens_left = std::numeric_limits<int32_t>::max();
    std::span<const Token> provisional;
    int32_t mask_words = 0;
    std::span<const uint32_t> masks;
  };

  StepBuilder& Open(draftd::Open open);
  StepBuilder& Fork(RequestId id, RequestId parent_id);
  StepBuilder& Truncate(RequestId id, int32_t length);
  StepBuilder& Append(RequestId id, int32_t offset, std::span<const Token> tokens);
  StepBuilder& Forecast(RequestId id, const ForwardPass& pass);
  StepBuilder& HeadForecast(RequestId id, const ForwardPass& pass);
  StepBuilder& Draft(RequestId id, const DraftSettings& row);
  StepBuilder& Close(RequestId id);

  // Valid until the builder changes. The caller sets the fields that are not rows.
  StepInput Build(absl::string_view client_id) const;

 private:
  struct Passes {
    void Add(RequestId id, const ForwardPass& pass);
    ForecastColumns columns() const {
      return {ids, lengths, counts, widths, tokens, parents, top_tokens, top_logits};
    }

    std::vector<RequestId> ids;
    std::vector<int32_t> lengths, counts, widths, parents;
    std::vector<Token> tokens, top_tokens;
    std::vector<float> top_logits;
  };

  std::vector<std::shared_ptr<const std::vector<Token>>> open_tokens_;  // Copies share them.
  std::vector<draftd::Open> opens_;
  std::vector<RequestId> fork_ids_, parent_ids_, truncate_ids_, append_ids_, draft_ids_, closes_;
  std::vector<int32_t> lengths_, offsets_, counts_, max_draft_, tokens_left_, provisional_counts_;
  std::vector<Token> tokens_, provisional_tokens_;
  std::vector<int32_t> mask_counts_, mask_words_;
  std::vector<uint32_t> masks_;
  Passes passes_, head_passes_;
};

}  // namespace draftd
