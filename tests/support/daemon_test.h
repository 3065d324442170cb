// A fixture with a real server on a Unix socket, in this process.
#pragma once

#include <unistd.h>

#include <memory>
#include <string>

#include "draftd/session.h"
#include "kernels/device/cpu_backend.h"
#include "server/rpc/server.h"
#include "tests/support/engine_test.h"

namespace draftd::test {

class DaemonTest : public ::testing::Test {
 protected:
  static constexpr std::chrono::seconds kPatience{60};

  void SetUp() override { Restart(); }

  virtual std::unique_ptr<Backend> NewBackend() { return MakeCpuBackend(); }

  void Stop() {
    server_ = nullptr;
    engine_ = nullptr;
  }

  void Restart() {
    Stop();
    engine_ = Engine::Create(NewBackend(), engine_options_).value();
    server_ = rpc::Server::Start(*engine_, options_).value();
  }

  EngineOptions engine_options_;
  rpc::ServerOptions options_ = {
      .listen = "unix:" + ::testing::TempDir() + "draftd-" + std::to_string(getpid()) + ".sock",
      .defaults = {.policy = Policy::kAutomaton, .max_draft = 3}};
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<rpc::Server> server_;
  client::Connection connection_{options_.listen, kPatience};
  client::Step step_;
  client::Reply reply_;
};

}  // namespace draftd::test
