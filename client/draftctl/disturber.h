// The worst neighbour that a benchmark's clients could have.
#pragma once

#include <atomic>
#include <future>

#include "client/trace/text.h"
#include "draftd/connection.h"

namespace draftd::ctl {

// Without a pause, one thread opens and closes 128k prompts, and another loads a million tokens
// into a corpus of its own and drops it.
class Disturber {
 public:
  struct Counts {
    int prompts;
    int loads;
  };

  // The text must outlive this.
  Disturber(const client::Connection& connection, const v1::Open& settings,
            const trace::Text& text);
  ~Disturber() { stopping_ = true; }

  // Call it once.
  absl::StatusOr<Counts> Stop();

 private:
  absl::StatusOr<int> OpenPrompts(const client::Connection& connection,
                                  const v1::Open& settings) const;
  absl::StatusOr<int> LoadCorpora(const client::Connection& connection,
                                  const std::string& tenant) const;

  const trace::Text& text_;
  std::atomic<bool> stopping_ = false;
  std::future<absl::StatusOr<int>> prompts_;
  std::future<absl::StatusOr<int>> loads_;
};

}  // namespace draftd::ctl
