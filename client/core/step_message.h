// One step, as the client core builds and serialises it. draftd.proto gives each part's meaning.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/core/forward_pass.h"

namespace draftd::client::core {

// What a step may ask of its drafts, beyond each request's options. A column has a value for each
// row, or is empty. It borrows them all.
struct DraftSettings {
  // Those of the first `rows` alone.
  DraftSettings First(size_t rows) const;
  size_t bytes() const;

  std::span<const int32_t> max_draft;
  std::span<const int32_t> tokens_left;
  std::span<const float> draft_cost;
  std::span<const int32_t> provisional_counts;
  std::span<const int32_t> provisional_tokens;
  std::span<const int32_t> mask_counts;
  std::span<const int32_t> mask_words;
  std::span<const uint32_t> masks;
  std::optional<int32_t> token_budget;
  std::optional<int32_t> threshold;
  bool draft_past_masks = false;
  bool wait_for_index = false;
  bool want_masks = false;
};

// The id on the wire of a row whose request the daemon does not have.
inline constexpr uint64_t kBlankId = 0;

// Meant to be cleared and filled again, so that a steady step allocates nothing.
class StepMessage {
 public:
  struct Header {
    std::string_view client_id;
    uint64_t sequence = 0;
    bool want_limits = false;
    bool last = false;
  };

  void Clear();

  // `settings` is a serialised Open with no id, tokens or output_length. `more` has any other of
  // its fields.
  void Open(uint64_t id, std::string_view settings, std::span<const int32_t> tokens,
            int32_t output_length, std::string_view more = {});
  void Truncate(uint64_t id, int32_t length);
  void Append(uint64_t id, int32_t offset, std::span<const int32_t> tokens);
  // The pass must fit.
  void Forecast(Forecaster whose, uint64_t id, int32_t length, const ForwardPass& pass);
  void Draft(uint64_t id) { draft_ids_.push_back(id); }
  void Close(uint64_t id) { closes_.push_back(id); }

  // Valid until the next call of any method.
  std::string_view Serialize(const Header& header, const DraftSettings& settings = {});

  // The rows of its longest section.
  size_t rows() const;
  size_t draft_rows() const { return draft_ids_.size(); }
  size_t open_rows() const { return opens_; }
  size_t truncate_rows() const { return truncate_ids_.size(); }
  size_t close_rows() const { return closes_.size(); }

 private:
  struct Forecasts {
    void Clear();

    std::vector<uint64_t> ids;
    std::vector<int32_t> lengths;
    std::vector<int32_t> counts;
    std::vector<int32_t> widths;
    StoredForwardPass passes;  // End to end.
  };

  void WriteForecasts(const Forecasts& rows);
  void WriteDrafts(const DraftSettings& settings);

  std::string bytes_;  // It begins with the opens, which are serialised as they come.
  std::string nested_;
  size_t opens_ = 0;
  std::vector<uint64_t> truncate_ids_;
  std::vector<int32_t> truncate_lengths_;
  std::vector<uint64_t> append_ids_;
  std::vector<int32_t> append_offsets_;
  std::vector<int32_t> append_counts_;
  std::vector<int32_t> append_tokens_;
  std::array<Forecasts, kForecasters> forecasts_;
  std::vector<uint64_t> draft_ids_;
  std::vector<uint64_t> closes_;
};

}  // namespace draftd::client::core
