#include <algorithm>

#include "server/grammar/mask_bits.h"
#include "server/grammar/recognizer.h"
#include "server/grammar/schema_masks.h"

namespace draftd::grammar {
namespace {

// In SchemaParser's `work`, of which a millisecond has some 50,000.
constexpr int64_t kTokenWork = 50'000;
constexpr int64_t kSpareWork = 50 * kTokenWork;
constexpr int64_t kMaskWork = 500 * kTokenWork;
constexpr size_t kQuickItemCount = 1024;

class SchemaRecognizer final : public Recognizer {
 public:
  SchemaRecognizer(const CompiledSchema& schema, const Vocabulary& vocabulary)
      : schema_(schema), vocabulary_(vocabulary), parser_(schema.automaton) {}

  std::unique_ptr<Recognizer> Clone() const override {
    return std::make_unique<SchemaRecognizer>(*this);
  }

  bool Accept(Token token) override {
    if (!status_.ok()) return false;
    const absl::string_view text = vocabulary_.TextOf(token);
    const int64_t before = parser_.work();
    const bool legal =
        text.empty() ? vocabulary_.IsEnd(token) && parser_.complete() : parser_.Push(text);
    if (legal) rows_.push_back(parser_.rows());
    spare_work_ = std::min(kSpareWork, spare_work_ + kTokenWork - (parser_.work() - before));
    if (spare_work_ < 0) status_ = TooAmbiguous();
    return legal;
  }

  void Rewind(int32_t length) override {
    rows_.resize(1 + length);
    parser_.Rewind(rows_.back());
  }

  void AddForcedText(size_t limit, std::string& text) override {
    while (text.size() < limit && AcceptIsQuick()) {
      const std::optional<char32_t> symbol = parser_.ForcedSymbol();
      // An escape can be written in several ways.
      if (!symbol || schema::NeedsEscape(*symbol)) break;
      const size_t before = text.size();
      schema::AppendUtf8(symbol == schema::kQuote ? '"' : *symbol, text);
      parser_.Push(absl::string_view(text).substr(before));
    }
    parser_.Rewind(rows_.back());
  }

  void FillMask(std::span<uint32_t> mask) override {
    if (!status_.ok()) return;
    const int64_t limit = parser_.work() + kMaskWork;
    FillSchemaMask(schema_, vocabulary_, parser_, limit, mask);
    if (parser_.work() > limit) status_ = TooAmbiguous();
    if (!parser_.complete()) return;
    for (const Token end : vocabulary_.end_tokens()) Allow(mask, end);
  }

  bool AcceptIsQuick() override { return parser_.items().size() <= kQuickItemCount; }
  bool MaskIsQuick() override { return SchemaMaskIsQuick(schema_, parser_); }

  absl::Status status() const override { return status_; }
  size_t bytes() const override {
    return sizeof(*this) + parser_.bytes() + rows_.capacity() * sizeof(int32_t);
  }

 private:
  const CompiledSchema& schema_;
  const Vocabulary& vocabulary_;
  SchemaParser parser_;
  std::vector<int32_t> rows_ = {1};  // The parser's, at the start and then after each token.
  int64_t spare_work_ = kSpareWork;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<Recognizer> NewSchemaRecognizer(const CompiledSchema& schema,
                                                const Vocabulary& vocabulary) {
  return std::make_unique<SchemaRecognizer>(schema, vocabulary);
}

}  // namespace draftd::grammar
