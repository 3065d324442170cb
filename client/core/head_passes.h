// How many tokens an engine's head drafts in each step. Each takes it a forward pass.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace draftd::client::core {

// What a further pass adds cannot be read from a draft, since other sources might have found the
// same tokens. So now and then one step takes a neighbouring choice, and is compared with the steps
// on either side of it, whose text is about as hard. Each size of batch has a choice of its own.
class HeadPasses {
 public:
  // They ascend, and there is at least one. It starts with the last.
  explicit HeadPasses(std::vector<int32_t> choices);

  const std::vector<int32_t>& choices() const { return choices_; }

  // Returns an index of the choices.
  size_t Choose(int64_t requests);
  // `speed` is the tokens a second that drafts such as that step's would give. Steps come in order.
  void Note(int64_t requests, size_t choice, double speed);

 private:
  // Of a choice over the one before it, as the logarithm of the ratio of their speeds.
  struct Lead {
    void Add(double sample);
    double error() const;

    double samples = 0;
    double mean = 0;
    double square = 0;
  };
  struct Noted {
    size_t choice;
    double speed;
  };
  struct Group {
    size_t usual;
    std::vector<Lead> leads;
    double saved_for_trial = 0;  // In steps.
    bool tries_more = false;
    std::optional<Noted> last = {};
  };

  Group& GroupOf(int64_t requests);

  std::vector<int32_t> choices_;
  std::array<Group, 6> groups_;
};

}  // namespace draftd::client::core
