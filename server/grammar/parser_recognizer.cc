#include <algorithm>
#include <chrono>

#include "base/catching.h"
#include "base/cpu_clock.h"
#include "server/grammar/parser.h"
#include "server/grammar/recognizer.h"

namespace draftd::grammar {
namespace {

using std::chrono::milliseconds;
using std::chrono::nanoseconds;

constexpr int32_t kQuickWidth = 64;
constexpr int64_t kQuickMaskCost = 1024;
// A token may take the first on average, and tokens together may run over by the second.
constexpr nanoseconds kTokenTime = milliseconds(1);
constexpr nanoseconds kSpareTime = milliseconds(50);
constexpr nanoseconds kMaskTime = milliseconds(500);

// Unlike a clock on the wall, it does not blame a grammar for a busy host.
nanoseconds ThreadTime() { return ReadClock(CLOCK_THREAD_CPUTIME_ID); }

class ParserRecognizer final : public Recognizer {
 public:
  explicit ParserRecognizer(const xgrammar::CompiledGrammar& grammar) : parser_(grammar) {}

  std::unique_ptr<Recognizer> Clone() const override {
    return std::make_unique<ParserRecognizer>(*this);
  }

  bool Accept(Token token) override {
    if (length_ < parsed_.size() && parsed_[length_] == token) {
      ++length_;
      return true;
    }
    return WithParser([&] {
      const bool timed = !quick();
      const nanoseconds start = timed ? ThreadTime() : nanoseconds();
      const bool legal = parser_.Accept(token);
      if (timed) {
        spare_time_ = std::min(kSpareTime, spare_time_ + kTokenTime - (ThreadTime() - start));
      }
      if (spare_time_.count() < 0) status_ = TooAmbiguous();
      if (legal) parsed_.push_back(token);
      length_ = parsed_.size();
      return legal;
    });
  }

  void Rewind(int32_t length) override { length_ = length; }

  void AddForcedText(size_t limit, std::string& text) override {
    WithParser([&] {
      int32_t accepted = 0;
      for (; text.size() < limit && quick(); ++accepted) {
        const std::optional<uint8_t> byte = parser_.ForcedByte();
        if (!byte || !parser_.AcceptByte(*byte)) break;
        text.push_back(static_cast<char>(*byte));
      }
      parser_.RollbackBytes(accepted);
      return true;
    });
  }

  void FillMask(std::span<uint32_t> mask) override {
    WithParser([&] {
      const nanoseconds start = ThreadTime();
      parser_.FillMask(mask);
      if (ThreadTime() - start > kMaskTime) status_ = TooAmbiguous();
      return true;
    });
  }

  bool AcceptIsQuick() override {
    return WithParser([&] { return quick(); });
  }
  bool MaskIsQuick() override {
    return WithParser([&] { return quick() && parser_.MaskCost() <= kQuickMaskCost; });
  }

  absl::Status status() const override { return status_; }
  size_t bytes() const override { return parser_.bytes() + parsed_.capacity() * sizeof(Token); }

 private:
  bool quick() const { return parser_.width() <= kQuickWidth; }

  // Returns what `use` does with the parser at the end of the text; or, after a failure, a default.
  template <typename Use>
  auto WithParser(Use use) -> decltype(use()) {
    decltype(use()) result = {};
    if (!status_.ok()) return result;
    const absl::Status caught = Catching([&] {
      if (length_ < parsed_.size()) {
        parser_.Rollback(static_cast<int32_t>(parsed_.size() - length_));
      }
      parsed_.resize(length_);
      result = use();
    });
    // xgrammar's message could hold tokens.
    if (!caught.ok()) status_ = {caught.code(), "the grammar's parser failed"};
    return result;
  }

  Parser parser_;
  // What the parser holds. Past the text's length that is a draft, which may yet be accepted.
  std::vector<Token> parsed_;
  size_t length_ = 0;
  nanoseconds spare_time_ = kSpareTime;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<Recognizer> NewParserRecognizer(const xgrammar::CompiledGrammar& grammar) {
  return std::make_unique<ParserRecognizer>(grammar);
}

}  // namespace draftd::grammar
