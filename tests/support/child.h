// Programs of this build, as child processes that a test can stop and kill.
#pragma once

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "draftd/connection.h"

namespace draftd::test {

// Polls for what another thread or process will bring about. False if a minute passes first.
template <typename Condition>
bool Eventually(Condition condition) {
  for (const auto end = client::Clock::now() + std::chrono::minutes(1);
       client::Clock::now() < end;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

// Killed when it is destroyed.
class Child {
 public:
  // The program is the one of that name beside the running one.
  explicit Child(std::vector<std::string> command) {
    command[0] = std::filesystem::read_symlink("/proc/self/exe").replace_filename(command[0]);
    std::vector<char*> arguments(command.size() + 1);
    for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();
    if (posix_spawn(&pid_, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0) {
      throw std::runtime_error("cannot start " + command[0]);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    Kill();
    waitpid(pid_, nullptr, 0);
  }

  // Returns once all its threads have stopped, or it has ended.
  void Stop() const {
    kill(pid_, SIGSTOP);
    AwaitStop();
  }
  void AwaitStop() const {
    siginfo_t info;
    waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
  }
  // Returns its exit code, or the signal that ended it.
  int Terminate() const {
    kill(pid_, SIGTERM);
    siginfo_t info = {};
    waitid(P_PID, pid_, &info, WEXITED | WNOWAIT);
    return info.si_status;
  }
  pid_t pid() const { return pid_; }
  void Kill() const { kill(pid_, SIGKILL); }
  void Resume() const { kill(pid_, SIGCONT); }

 private:
  pid_t pid_ = 0;
};

// A real daemon, by default on a Unix socket.
struct ChildDaemon {
  ~ChildDaemon() {
    for (const char* suffix : {"", ".lock"}) std::filesystem::remove(path + suffix);
  }

  // Kills the last one, if there is one, and returns when the new one answers.
  void Start(const std::string& device, std::vector<std::string> flags = {}) {
    flags.insert(flags.begin(), {"draftd", "--listen", connection.address(), "--device", device});
    process.reset();
    process.emplace(flags);
    ASSERT_TRUE(Eventually([&] { return connection.GetInfo().ok(); }));
  }

  // TMPDIR may be too long for a socket.
  const std::string path = "/tmp/draftd-child-" + std::to_string(getpid()) + ".sock";
  const client::Connection connection{"unix:" + path};
  std::optional<Child> process;
};

}  // namespace draftd::test
