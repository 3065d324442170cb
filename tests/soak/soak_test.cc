// 32 clients on loopback, while their daemon is killed, stopped, restarted and starved of memory.
// DRAFTD_SOAK_SECONDS (default 20) and DRAFTD_SOAK_SEED (default 1) choose the run.
#include <arpa/inet.h>

#include <fstream>

#include "absl/strings/str_format.h"
#include "base/file_descriptor.h"
#include "draftd/corpus_load.h"
#include "draftd/session.h"
#include "tests/soak/clients.h"
#include "tests/support/backend_test.h"
#include "tests/support/child.h"
#include "tests/support/random_text.h"

namespace draftd::test {
namespace {

using std::chrono::milliseconds;

// A stop lasts longer than this, so a client that waited for the daemon would show.
constexpr milliseconds kSchedulingSlack(1000);

int Setting(const char* name, int otherwise) {
  const char* const text = std::getenv(name);
  return text == nullptr ? otherwise : std::stoi(text);
}

std::string FreeLoopbackAddress() {
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  EXPECT_EQ(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return "127.0.0.1:" + std::to_string(ntohs(address.sin_port));
}

int64_t ResidentMiB(pid_t pid) {
  int64_t size = 0;
  int64_t resident = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> size >> resident;
  return resident * getpagesize() >> 20;
}

class SoakTest : public BackendTest {
 protected:
  struct Peaks {
    int64_t daemon = 0;
    int64_t clients = 0;
  };
  enum Fault { kStop, kStarve, kKill, kRestart, kFaults };

  ~SoakTest() override {
    daemon_.process.reset();
    std::filesystem::remove_all(state_);
  }

  void Start() {
    daemon_.Start(GetParam(), {"--memory", "64MiB", "--lease-seconds", "2", "--state-dir", state_,
                               "--snapshot-seconds", "1", "--allow-insecure"});
  }

  // Fills the budget with a corpus, and then with requests.
  void Starve() {
    const Tokens text = random_.Next({}, 20'000, 1000);
    v1::LoadRequest header;
    header.set_name("ballast");
    client::CorpusLoad load(daemon_.connection, header, std::chrono::minutes(1));
    for (int i = 0; i < 10; ++i) load.Add({}, text).IgnoreError();
    load.Commit().IgnoreError();
    client::Session hog(daemon_.connection, "hog");
    client::Step step;
    client::Reply reply;
    uint64_t id = 0;
    for (size_t size = text.size(); size > 10; size /= 4) {
      do {
        step.Clear();
        step.Open(++id, std::span(text).first(size));
        ASSERT_OK(hog.Send(step, reply, std::chrono::minutes(1)));
      } while (reply.FirstError().ok());
    }
    std::this_thread::sleep_for(milliseconds(500));
  }

  void Inflict(int fault) {
    ++faults_[fault];
    if (fault == kStarve) return Starve();
    if (fault == kStop) {
      daemon_.process->Stop();
      std::this_thread::sleep_for(kSchedulingSlack + milliseconds(random_.Between(300, 1500)));
      return daemon_.process->Resume();
    }
    if (fault == kRestart) {
      EXPECT_EQ(daemon_.process->Terminate(), 0);
    }
    Start();
  }

  // Inflicts each of the first `kinds` of fault in a random order, until the time is up.
  Peaks Run(client::Clock::duration length, int kinds) {
    Peaks peaks;
    const auto end = client::Clock::now() + length;
    do {
      for (int i = 0, first = random_.Between(0, kinds - 1); i < kinds; ++i) {
        Inflict((first + i) % kinds);
        std::this_thread::sleep_for(milliseconds(random_.Between(100, 1000)));
        peaks.daemon = std::max(peaks.daemon, ResidentMiB(daemon_.process->pid()));
        peaks.clients = std::max(peaks.clients, ResidentMiB(getpid()));
      }
    } while (client::Clock::now() < end && !HasFailure());
    return peaks;
  }

  const uint32_t seed_ = Setting("DRAFTD_SOAK_SEED", 1);
  RandomText random_{seed_};
  const std::string state_ = ::testing::TempDir() + "draftd-soak-" + std::to_string(getpid());
  ChildDaemon daemon_ = {.connection = client::Connection(FreeLoopbackAddress())};
  SoakCounts counts_;
  int faults_[kFaults] = {};
};

TEST_P(SoakTest, RepliesAreRightOrExplicitErrorsAndOnTimeAndMemoryStaysFlat) {
  const milliseconds quarter(250 * Setting("DRAFTD_SOAK_SECONDS", 20));
  Start();
  std::vector<std::jthread> clients;
  for (uint32_t i = 0; i < 32; ++i) {
    // A third of them ask for lanes, and the budget holds seven.
    const client::Connection connection(daemon_.connection.address(), std::chrono::seconds(10), {},
                                        "", i % 3 == 0 ? "auto" : "grpc");
    clients.emplace_back(i % 4 == 0 ? RunDrafterClient : RunSessionClient, connection,
                         seed_ * 32 + i, std::ref(counts_));
  }
  Run(2 * quarter, kFaults);
  // One daemon lives through the second half, so that a leak would show.
  const Peaks before = Run(quarter, kKill);
  const Peaks after = Run(quarter, kKill);
  const int64_t checked = counts_.checked_drafts;
  EXPECT_TRUE(Eventually([&] { return counts_.checked_drafts > checked + 1000; }));
  for (std::jthread& client : clients) client.request_stop();
  clients.clear();

  absl::PrintF(
      "%d kills, %d restarts, %d stops, %d famines, %d dropped streams\n"
      "%d steps, %d on lanes, %d failed; %d drafts checked; %d rows refused; at most %d us past a "
      "deadline\n"
      "peak MiB in the last two quarters: daemon %d, %d; clients %d, %d\n",
      faults_[kKill], faults_[kRestart], faults_[kStop], faults_[kStarve], +counts_.dropped_streams,
      +counts_.steps, +counts_.lane_steps, +counts_.failed_steps, +counts_.checked_drafts,
      +counts_.refused_rows, +counts_.latest_micros, before.daemon, after.daemon, before.clients,
      after.clients);
  EXPECT_GT(counts_.lane_steps, 0);
  EXPECT_GT(counts_.failed_steps, 0);
  EXPECT_GT(counts_.refused_rows, 0);
  EXPECT_LT(std::chrono::microseconds(counts_.latest_micros), kSchedulingSlack);
  // The allocator's arenas may each come to hold what the budget did.
  EXPECT_LE(after.daemon, before.daemon + 64);
  EXPECT_LE(after.clients, before.clients + 16);
  for (const char* corpus : {"shared", "ballast"}) {
    daemon_.connection.DropCorpus(corpus).IgnoreError();
  }
  EXPECT_TRUE(Eventually([&] { return daemon_.connection.Inspect({}).value().used_bytes() == 0; }));
}

ON_EVERY_BACKEND(SoakTest);

}  // namespace
}  // namespace draftd::test
