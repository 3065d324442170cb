// Shows drafts and histories: as text if there is a vocabulary, and otherwise as ids.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "client/draftctl/report.h"
#include "client/draftctl/vocabulary.h"

namespace draftd::ctl {

class DraftView {
 public:
  using Draft = v1::ExplainReply::Draft;

  DraftView(std::optional<Decoder> decoder, bool as_json)
      : decoder_(std::move(decoder)), as_json_(as_json) {}

  bool has_text() const { return decoder_.has_value(); }
  // Their text, which a person gets in quotes; or else their ids.
  Report Show(std::span<const int32_t> tokens) const;
  // With a vocabulary, adds the text of the likeliest path, and for JSON that of each token. For a
  // person it adds a drawing of a draft that branches.
  void AddText(const Draft& draft, Report& report) const;
  // A row for each passage.
  Report Passages(const Draft& draft) const;

 private:
  std::string Quoted(std::span<const int32_t> tokens) const;
  // Adds a row for each node below `parent`. `margin` has the lines of the branches that pass by.
  void DrawBelow(const Draft& draft, int32_t parent, const std::string& margin, Report& rows) const;

  std::optional<Decoder> decoder_;
  bool as_json_;
};

}  // namespace draftd::ctl
