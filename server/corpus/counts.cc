#include "server/corpus/counts.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <bit>
#include <utility>

namespace draftd {
namespace {

using blend::CountTable;
using blend::kLineTokens;

size_t StrideFor(const CorpusText& text) { return std::bit_floor(text.size()) / 16; }

// The oldest lines are left out, so that new counts are ready before the old ones' text leaves.
uint64_t EarliestBegin(const CorpusText& text) { return text.begin() + StrideFor(text) / 4; }

absl::StatusOr<CorpusCounts::Table> Count(Backend& backend, CorpusText text,
                                          const std::stop_token& stop) {
  const CountedLines lines = CountedLines::Of(text);
  DRAFTD_ASSIGN_OR_RETURN(
      const auto tokens,
      Buffer<Token>::Upload(blend::ScratchHeap(), {}, (lines.end - lines.begin) * kLineTokens));
  Token* next = tokens.data();
  for (uint64_t number = lines.begin; number < lines.end; ++number) {
    const blend::Line& line = text.line(number);
    for (const Token token : line.tokens) {
      *next++ = line.tag == blend::kContextTag ? blend::AsContext(token) : token;
    }
  }
  text = {};  // It would keep evicted lines from being freed.
  DRAFTD_ASSIGN_OR_RETURN(auto counts,
                          CountTable::Build({&backend.memory(), &MemoryBudget::Unlimited()},
                                            {tokens.data(), next}, stop));
  return CorpusCounts::Table{std::move(counts), lines};
}

}  // namespace

// They begin at the first line with a rare hash. That is the same line however it is numbered.
CountedLines CountedLines::Of(const CorpusText& text) {
  const size_t stride = StrideFor(text);
  uint64_t begin = EarliestBegin(text);
  for (; begin < text.begin() + text.size() / 2; ++begin) {
    const auto& tokens = text.line(begin).tokens;
    if (XXH3_64bits(tokens, sizeof(tokens)) % (stride / 2) == 0) break;
  }
  return {begin, text.end() - (text.end() - begin) % stride, stride};
}

bool CountedLines::StillFit(const CorpusText& text) const {
  return stride == StrideFor(text) && begin >= EarliestBegin(text) && text.end() < end + stride;
}

absl::Status CorpusCounts::Update(const CorpusText& text) {
  if (text.size() < CountedLines::kLeastText) {
    Drop();
    return absl::OkStatus();
  }
  const auto now = std::chrono::steady_clock::now;
  absl::Status status = build_ && build_->done() ? FinishBuild() : absl::OkStatus();
  if (table_.counts && table_.lines.begin < text.begin()) {
    table_ = {};
    table_charge_.Release();
  }
  if (status.ok() && !build_ && !table_.lines.StillFit(text) && now() >= retry_at_) {
    status = Catching([&] { return StartBuild(text); });
  }
  if (!status.ok()) retry_at_ = now() + std::chrono::seconds(10);
  return status;
}

blend::CountsView CorpusCounts::Share(SharedWork& batch) const {
  if (!table_.counts) return {};
  batch.held.push_back(table_.counts);
  return table_.counts->view();
}

bool CorpusCounts::Drop() {
  if (bytes() == 0) return false;
  stop_build_.request_stop();
  build_ = nullptr;
  table_ = {};
  build_charge_.Release();
  table_charge_.Release();
  return true;
}

absl::Status CorpusCounts::FinishBuild() {
  const auto build = std::exchange(build_, nullptr);
  MemoryBudget::Charge charge = std::move(build_charge_);
  DRAFTD_ASSIGN_OR_RETURN(table_, build->result());
  charge.Release(CountTable::BytesFor((table_.lines.end - table_.lines.begin) * kLineTokens));
  table_charge_ = std::move(charge);
  return absl::OkStatus();
}

absl::Status CorpusCounts::StartBuild(const CorpusText& text) {
  constexpr auto kPurpose = MemoryBudget::Purpose::kCorpus;
  const size_t tokens = text.size() * kLineTokens;
  const size_t needed = CountTable::BytesFor(tokens) + CountTable::ScratchBytesFor(tokens);
  if (budget_.Room(kPurpose) < needed) return absl::OkStatus();
  DRAFTD_ASSIGN_OR_RETURN(auto charge, budget_.TakeIfFree(needed, kPurpose));
  stop_build_ = {};
  build_ = counter_.Start<Table>(
      [&backend = backend_, text = text, stop = stop_build_.get_token()]() mutable {
        return Count(backend, std::move(text), stop);
      });
  build_charge_ = std::move(charge);
  return absl::OkStatus();
}

}  // namespace draftd
