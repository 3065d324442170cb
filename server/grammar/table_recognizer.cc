#include "server/grammar/recognizer.h"

namespace draftd::grammar {
namespace {

class TableRecognizer final : public Recognizer {
 public:
  TableRecognizer(const ByteTable& table, const Vocabulary& vocabulary)
      : table_(table), vocabulary_(vocabulary) {}

  std::unique_ptr<Recognizer> Clone() const override {
    return std::make_unique<TableRecognizer>(*this);
  }

  bool Accept(Token token) override {
    const absl::string_view text = vocabulary_.TextOf(token);
    const ByteTable::State next = table_.After(states_.back(), text);
    const bool legal = text.empty()
                           ? vocabulary_.IsEnd(token) && table_.masks.Allows(states_.back(), token)
                           : next != ByteTable::kDead;
    if (legal) states_.push_back(next);
    return legal;
  }

  void Rewind(int32_t length) override { states_.resize(1 + length); }

  void AddForcedText(size_t limit, std::string& text) override {
    for (ByteTable::State state = states_.back(); text.size() < limit;) {
      const std::optional<uint8_t> byte = table_.forced_bytes[state];
      if (!byte) return;
      text.push_back(static_cast<char>(*byte));
      state = table_.After(state, *byte);
    }
  }

  void FillMask(std::span<uint32_t> mask) override { table_.masks.Fill(states_.back(), mask); }

  size_t bytes() const override {
    return sizeof(*this) + states_.capacity() * sizeof(ByteTable::State);
  }

 private:
  const ByteTable& table_;
  const Vocabulary& vocabulary_;
  std::vector<ByteTable::State> states_ = {ByteTable::kStart};  // And then one after each token.
};

}  // namespace

std::unique_ptr<Recognizer> NewTableRecognizer(const ByteTable& table,
                                               const Vocabulary& vocabulary) {
  return std::make_unique<TableRecognizer>(table, vocabulary);
}

}  // namespace draftd::grammar
