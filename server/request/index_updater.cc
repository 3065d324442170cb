#include "server/request/index_updater.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace draftd {
namespace {

// A lag that may grow while a build waits its turn and runs. Building again would only repeat that.
constexpr int32_t kCatchUpLag = 2048;

}  // namespace

absl::StatusOr<IndexUpdater> IndexUpdater::Clone() const {
  IndexUpdater clone(spec_, *indexer_);
  DRAFTD_ASSIGN_OR_RETURN(clone.indexed_, indexed_.Clone());
  clone.build_ = build_;
  clone.build_length_ = build_length_;
  clone.catching_up_ = catching_up_;
  return clone;
}

absl::StatusOr<bool> IndexUpdater::Prepare(const History& history, int32_t& allowance) {
  if (build_ && build_->done()) {
    const absl::Status taken = TakeBuild(history.text_length());
    // Lack of memory is reported below, if it leaves the request with no index.
    if (!absl::IsResourceExhausted(taken)) DRAFTD_RETURN_IF_ERROR(taken);
  }
  const int32_t lag = history.text_length() - indexed_.synced();
  if (lag <= kDecodeLag) catching_up_ = false;
  if (lag > (catching_up_ ? kCatchUpLag
                          : std::max(kDecodeLag,
                                     std::min(spec_.policy->traits().batch_tokens, allowance)))) {
    if (build_) return false;
    Discard();
    DRAFTD_RETURN_IF_ERROR(StartBuild(history));
    return false;
  }
  if (lag > kDecodeLag) allowance -= lag;
  if (!build_ && indexed_.outgrown()) StartBuild(history).IgnoreError();
  return true;
}

void IndexUpdater::AwaitBuild() {
  if (build_) build_->result();
}

void IndexUpdater::Truncate(int32_t text_length) {
  if (text_length < build_length_) build_ = nullptr;
  catching_up_ = false;
  indexed_.Truncate(text_length);
}

absl::Status IndexUpdater::StartBuild(const History& history) {
  const std::span<const Token> text = history.text();
  struct Input {
    MemoryBudget::Charge reservation;
    std::vector<Token> text;
  };
  auto input = std::make_shared<Input>();
  DRAFTD_ASSIGN_OR_RETURN(
      input->reservation,
      spec_.place.heap.budget->Take(estimate_factor_ * spec_.EstimateBytes(text.size())));
  input->text.assign(text.begin(), text.end());
  build_length_ = history.text_length();
  build_ = indexer_->Start<IndexedText>([spec = spec_, input] {
    input->reservation.Release();
    return IndexedText::Build(spec, input->text);
  });
  return absl::OkStatus();
}

absl::Status IndexUpdater::TakeBuild(int32_t text_length) {
  const auto build = std::exchange(build_, nullptr);
  // One that the text has left far behind must not displace an index that has kept up.
  if (text_length - build_length_ > kCatchUpLag) return absl::OkStatus();
  absl::StatusOr<IndexedText>& shared = build->result();
  // Forks share a build. The last of them to come gets the original.
  absl::StatusOr<IndexedText> built = !shared.ok()             ? shared.status()
                                      : build.use_count() == 1 ? std::move(shared)
                                                               : shared->Clone();
  if (absl::IsResourceExhausted(built.status())) estimate_factor_ *= 2;
  DRAFTD_ASSIGN_OR_RETURN(indexed_, std::move(built));
  estimate_factor_ = 1;
  catching_up_ = true;
  return absl::OkStatus();
}

}  // namespace draftd
