// A back end that passes every call on to another, for overriding a few of them.
#pragma once

#include <memory>
#include <utility>

#include "kernels/backend/backend.h"

namespace draftd {

class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::string name() const override { return inner_->name(); }
  Memory& memory() override { return inner_->memory(); }
  absl::Status Run(std::span<Work* const> steps, OnLaunched on_launched) override {
    return inner_->Run(steps, on_launched);
  }
  void ExpectBatch(size_t rows, Nanoseconds time) override { inner_->ExpectBatch(rows, time); }
  absl::Status BuildIndex(const blend::SourceView& source) override {
    return inner_->BuildIndex(source);
  }
  std::unique_ptr<mask::Masker> NewMasker() override { return inner_->NewMasker(); }
  absl::StatusOr<std::unique_ptr<Peer>> OpenPeer(const PeerHandles& handles) override {
    return inner_->OpenPeer(handles);
  }

 private:
  const std::unique_ptr<Backend> inner_;
};

}  // namespace draftd
