#include "base/polling_gate.h"

#include <gtest/gtest.h>

namespace draftd {
namespace {

// Returns for how many of the messages the gate was closed.
int ClosedFor(PollingGate& gate, int messages, int late_every) {
  int closed = 0;
  for (int i = 1; i <= messages; ++i) {
    closed += gate.open() ? 0 : 1;
    gate.NoteMessage(i % late_every == 0 ? PollingGate::kLate : std::chrono::microseconds(50));
  }
  return closed;
}

TEST(PollingGateTest, RareLateMessagesLeaveItOpen) {
  PollingGate gate;
  EXPECT_EQ(ClosedFor(gate, 100'000, /*late_every=*/200), 0);
}

TEST(PollingGateTest, FrequentLateMessagesKeepItClosedNearlyAlways) {
  PollingGate gate;
  EXPECT_GT(ClosedFor(gate, 100'000, /*late_every=*/20), 98'000);
}

TEST(PollingGateTest, TheThirdLateMessageClosesItUntilTheHostMayBeQuietAgain) {
  PollingGate gate;
  EXPECT_EQ(ClosedFor(gate, 3, /*late_every=*/1), 0);
  EXPECT_EQ(ClosedFor(gate, 100'000, /*late_every=*/1'000'000), PollingGate::kClosedMessages);
}

}  // namespace
}  // namespace draftd
