// A real server, with a client that misuses its lane and another that must not notice.
#include "draftd/session.h"
#include "kernels/backend/cpu_backend.h"
#include "server/transport/grpc/server.h"
#include "tests/fuzz/targets.h"
#include "tests/support/raw_lane.h"

namespace draftd::fuzz {

void Lane(Input input) {
  // They are never destroyed, since libFuzzer exits from any thread.
  static Coordinator* const coordinator =
      Coordinator::Create(MakeCpuBackend(), {}).value().release();
  static const transport::Server* const server =
      transport::Server::Start(*coordinator, {.listen = "127.0.0.1:0", .allow_insecure = true})
          .value()
          .release();
  static const auto* const connection = new client::Connection(server->address());
  static auto* const bystander = new client::Session(*connection, "bystander");
  {
    test::RawLane raw(*connection);
    Require(raw.Open(), "a lane is granted");
    while (!input.empty() && !raw.closed()) {
      raw.Misbehave([&](int bound) { return input.Below(bound); });
    }
  }
  client::Step step;
  client::Reply reply;
  step.Open(1, std::vector<int32_t>{1, 2, 1}).set_replace(true);
  step.Draft(1, {.max_draft = 1});
  // Nonsense can name any number of clients, and a high sequence number for each.
  for (const ClientInfo& info : coordinator->GetTotals().clients) {
    StepOutput output;
    if (info.id == bystander->client_id()) continue;
    coordinator->Step({.client_id = info.id, .sequence = UINT64_MAX, .last = true}, output)
        .IgnoreError();
  }
  Require(bystander->Send(step, reply, std::chrono::seconds(5)).ok() &&
              std::ranges::equal(reply.drafts()[0].tokens, std::vector{2}),
          "another client gets its draft");
}

}  // namespace draftd::fuzz
