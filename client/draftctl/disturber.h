// The worst neighbour that a benchmark's clients could have.
#pragma once

#include <atomic>
#include <future>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status_macros.h"
#include "client/trace/text.h"
#include "draftd/corpus_load.h"
#include "draftd/session.h"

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
  Disturber(const client::Connection& connection, const v1::Open& settings, const trace::Text& text)
      : text_(text),
        prompts_(std::async(std::launch::async, &Disturber::OpenPrompts, this,
                            connection.Separate(), settings)),
        loads_(std::async(std::launch::async, &Disturber::LoadCorpora, this, connection.Separate(),
                          settings.tenant())) {}

  ~Disturber() { stopping_ = true; }

  // Call it once.
  absl::StatusOr<Counts> Stop() {
    stopping_ = true;
    Counts counts = {};
    DRAFTD_ASSIGN_OR_RETURN(counts.prompts, prompts_.get());
    DRAFTD_ASSIGN_OR_RETURN(counts.loads, loads_.get());
    return counts;
  }

 private:
  absl::StatusOr<int> OpenPrompts(const client::Connection& connection,
                                  const v1::Open& settings) const {
    client::Session session(connection, "disturber");
    client::Step step;
    step.Open(1, text_.Slice(0, 1, 0, 1 << 17)).MergeFrom(settings);
    step.Draft(1);
    step.Close(1);
    step.message().set_wait(true);
    client::Reply reply;
    int count = 0;
    do {
      DRAFTD_RETURN_IF_ERROR(session.Send(step, reply, connection.timeout()));
      DRAFTD_RETURN_IF_ERROR(reply.FirstError());
    } while (++count, !stopping_);
    return count;
  }

  absl::StatusOr<int> LoadCorpora(const client::Connection& connection,
                                  const std::string& tenant) const {
    constexpr int kDocuments = 256;
    constexpr size_t kDocumentTokens = 4096;
    v1::LoadRequest header;
    header.set_name(absl::StrCat("bench-", absl::Hex(RandomId())));
    header.set_tenant(tenant);
    header.set_may_expire(true);
    int count = 0;
    do {
      client::CorpusLoad load(connection, header,
                              std::chrono::ceil<std::chrono::seconds>(connection.timeout()));
      for (int i = 0; i < kDocuments; ++i) {
        DRAFTD_RETURN_IF_ERROR(load.Add({}, text_.Slice(i, kDocuments, 0, kDocumentTokens)));
      }
      DRAFTD_RETURN_IF_ERROR(load.Commit().status());
      DRAFTD_RETURN_IF_ERROR(connection.DropCorpus(header.name(), tenant));
    } while (++count, !stopping_);
    return count;
  }

  const trace::Text& text_;
  std::atomic<bool> stopping_ = false;
  std::future<absl::StatusOr<int>> prompts_;
  std::future<absl::StatusOr<int>> loads_;
};

}  // namespace draftd::ctl
