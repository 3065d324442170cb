// A fixture with a real server on a Unix socket, in this process.
#pragma once

#include <memory>
#include <string>

#include "draftd/session.h"
#include "kernels/backend/cpu_backend.h"
#include "server/transport/grpc/server.h"
#include "tests/support/coordinator_test.h"

namespace draftd::test {

class DaemonTest : public ::testing::Test {
 protected:
  static constexpr std::chrono::seconds kPatience{60};

  void SetUp() override { Restart(); }

  virtual std::unique_ptr<Backend> NewBackend() { return MakeCpuBackend(); }

  void Stop() {
    server_ = nullptr;
    coordinator_ = nullptr;
  }

  void Restart() {
    Stop();
    coordinator_ = Coordinator::Create(NewBackend(), coordinator_options_).value();
    server_ = transport::Server::Start(*coordinator_, options_).value();
  }

  CoordinatorOptions coordinator_options_;
  transport::ServerOptions options_ = {
      .listen = NewTemporaryAddress(),
      .defaults = {.policy = PolicyId::kAutomaton, .max_draft = 3}};
  std::unique_ptr<Coordinator> coordinator_;
  std::unique_ptr<transport::Server> server_;
  client::Connection connection_{options_.listen, kPatience};
  client::Step step_;
  client::Reply reply_;
};

}  // namespace draftd::test
