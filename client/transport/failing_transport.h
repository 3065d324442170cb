// A transport that never connects, for a client whose settings cannot work.
#pragma once

#include <utility>

#include "client/core/transport.h"

namespace draftd::client {

// For a client that can have no real transport. Each step fails with the reason.
class FailingTransport final : public core::Transport {
 public:
  explicit FailingTransport(core::Error reason) : reason_(std::move(reason)) {}

  void Send(std::string_view /*step*/) override {}
  core::Arrival Receive(std::string& /*reply*/, core::Deadline /*deadline*/) override {
    return core::Arrival::Broken(reason_);
  }
  void Close() override {}

 private:
  const core::Error reason_;
};

}  // namespace draftd::client
