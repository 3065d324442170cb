// A child process that compiles grammars for one vocabulary. Grammars come from an engine's users,
// and a compiler that loops, crashes or eats memory must not be in the daemon.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "server/grammar/compiler_pipe.h"

namespace draftd::grammar {

// Not thread-safe. The process is killed when the thread that started it ends.
class CompilerProcess {
 public:
  // Both must outlive this. Once `stop` is set, a call returns soon.
  CompilerProcess(const VocabularyText& vocabulary, const std::atomic<bool>& stop)
      : vocabulary_(vocabulary), stop_(stop) {}
  ~CompilerProcess() { End(); }
  CompilerProcess(const CompilerProcess&) = delete;
  CompilerProcess& operator=(const CompilerProcess&) = delete;

  // Starts the process if none is running. CANCELLED if `wanted`, which is asked now and then, says
  // no. That and UNAVAILABLE say nothing about the grammar, and any other error would come again.
  // DEADLINE_EXCEEDED is for the job's time.
  absl::StatusOr<Compiled> Compile(const Job& job, absl::string_view source,
                                   absl::FunctionRef<bool()> wanted);
  bool running() const { return socket_.valid(); }

 private:
  absl::Status Start();
  std::chrono::nanoseconds CpuTime() const;
  // Returns the signal that ended it, which is SIGKILL if it was still running.
  int End();

  const VocabularyText& vocabulary_;
  const std::atomic<bool>& stop_;
  FileDescriptor socket_;  // Valid while there is a process.
  pid_t process_ = 0;
  // The process gets a core only when nothing else wants one, unless that has never happened.
  bool starved_ = false;
};

}  // namespace draftd::grammar
