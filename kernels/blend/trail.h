// The owner of a request's cursors.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/common/batch.h"
#include "kernels/device/buffer.h"

namespace draftd::blend {

// A draft leaves a cursor behind for each query that it made. The next starts from the one that the
// accepted tokens lead to, so no query is made just to move a cursor. Not thread-safe.
class Trail {
 public:
  explicit Trail(Heap heap) : words_(heap) {}
  absl::StatusOr<Trail> Clone() const;

  // Makes room for the row's draft, and picks its first cursor. `text` must continue the text of
  // the last draft, unless Reset has been called.
  absl::Status Bind(std::span<const Token> text, std::span<const Token> provisional, Row& row);
  // Notes the draft that the batch made for that row.
  void Absorb(std::span<const Token> tokens, std::span<const Node> nodes);
  void Reset() { length_ = -1; }

  size_t bytes() const { return words_.bytes(); }

 private:
  int32_t CursorFor(std::span<const Token> text) const;

  Buffer<uint32_t> words_;
  // Of the last draft: the length of its text, or -1, and how many queries it could make.
  int32_t length_ = -1;
  int32_t queries_ = 0;
  std::vector<Token> provisional_;
  std::vector<Token> tokens_;
  std::vector<Node> nodes_;
};

}  // namespace draftd::blend
