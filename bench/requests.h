// The requests whose steps bench_kernels times.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/trace/text.h"
#include "server/coordinator/step_builder.h"
#include "tools/train/recording.h"

namespace draftd::bench {

// What requests and corpora are made of.
struct Material {
  static absl::StatusOr<Material> OfTraces(const std::vector<std::string>& paths);
  // Its first half is the text, and its second is replayed.
  static absl::StatusOr<Material> OfRecording(const std::string& path);

  trace::Text text;
  train::LiveRecording replayed;
};

// A batch of them, whose ids count from zero.
class Requests {
 public:
  virtual ~Requests() = default;

  // Opens any that have not begun, or that take the place of one that has ended. Returns whether
  // there were any.
  virtual bool Open(StepBuilder& step) = 0;
  // Adds what one forward pass gives to each.
  virtual void Advance(StepBuilder& step) = 0;
};

// If there is nothing to replay, each request reads on in the text by 3 to 5 tokens a step, and
// publishes them. Otherwise it takes a recorded request's steps, after enough text to make its
// prompt `context` tokens long. The material must outlive the result.
std::unique_ptr<Requests> MakeRequests(const Material& material, const Open& settings, int context,
                                       int batch);

}  // namespace draftd::bench
