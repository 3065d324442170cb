// How blend's texts, indexes and cursors lie in memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/batch/count_layout.h"
#include "kernels/batch/forecast_layout.h"
#include "kernels/batch/token.h"
#include "kernels/common/portable.h"

namespace draftd::blend {

// Counts tokens from the start of a text, and only rises: a ring offset would lose the order of
// slots. Below 2^31. An occurrence is named by the position of the token that it proposes.
using Position = uint32_t;

// Hash tables on the last 1, 2 and 4 tokens before a position.
inline constexpr int kOrders = 3;
inline constexpr int kLongestOrder = 1 << (kOrders - 1);
inline constexpr int kBucketSlots = 8;
inline constexpr uint32_t kCountersPerBucket = 4;

// The newest positions with one hash, newest first; 0 is an empty slot. One DRAM sector.
struct alignas(16) Bucket {
  Position slots[kBucketSlots];
};

// kOrders tables of buckets, and then the counters of how often each token occurs.
struct IndexView {
  // The words of an index that has one slot per order for each of `tokens`.
  static constexpr size_t WordsFor(size_t tokens) {
    return CeilDiv<size_t>(tokens, kBucketSlots) * kWordsPerBucket;
  }
  static constexpr uint32_t kWordsPerBucket = kOrders * kBucketSlots + kCountersPerBucket;

  DRAFTD_HD size_t word_count() const { return size_t{bucket_count} * kWordsPerBucket; }

  uint32_t* words = nullptr;
  uint32_t bucket_count = 0;  // In each table.
};

// A corpus is stored in lines, each with a tag that says whose it is.
inline constexpr uint32_t kLineTokens = 32;
using Tag = uint32_t;
// A line that only gives the next its context. It is not indexed, since its text stands elsewhere.
inline constexpr Tag kContextTag = 0;
// A line of no running request. Greater tags each belong to one.
inline constexpr Tag kDocumentTag = 1;

// A text with its index: a request's own, or a corpus. It holds positions [begin, end).
struct SourceView {
  DRAFTD_HD uint32_t size() const { return end - begin; }
  DRAFTD_HD uint32_t Offset(Position position) const {
    return position >= lap ? position - lap : position + ring - lap;
  }

  Token* tokens = nullptr;
  Tag* tags = nullptr;  // Null in a request's own text.
  IndexView index;
  Position begin = 0;  // A whole number of lines, as are lap and ring.
  Position end = 0;
  Position lap = 0;   // The position that is at offset 0.
  uint32_t ring = 0;  // The tokens after which the offsets wrap round.
};

// A line for a batch to add to a corpus, after all its drafts are made.
struct Feed {
  Token* destination;
  Tag* destination_tag;
  IndexView index;
  Position position;
  Tag tag;
  bool overwrites;
  Token tokens[kLongestOrder + kLineTokens];  // The end of the line before, then the line.
};

enum SourceId { kOwn, kCorpus, kSources };

// Where a copy came from, the last time that it held.
struct Anchor {
  Position position;  // Of the token that it proposed then. 0 if there has been no copy.
  int32_t context_length;
  uint16_t run;  // Tokens copied.
  uint16_t source;
};

// The last short, medium and long copy. Text that is being edited often returns to a long copy
// after several short ones.
inline constexpr int kAnchors = 3;

// What one query passes on to the next. Zeroed, it knows nothing.
struct Cursor {
  Anchor anchors[kAnchors];
  // A bit for each of the last queries, newest lowest: whether it found a match of 2, and of 4.
  uint32_t matched_two;
  uint32_t matched_four;
};

// A row's part that is blend's.
struct RowState {
  DRAFTD_HD bool has_forecasts() const { return forecasts.sets != nullptr || head.count > 0; }

  IndexView index;
  int32_t indexed = 0;  // At 0 the index is cleared first.
  SourceView corpus;    // Empty if there is none.
  CountsView counts;    // The corpus's, if it has any.
  ForecastsView forecasts;
  HeadView head;
  Tag tag = kContextTag;  // Corpus lines with it are the request's own, and are passed over.
  // Cursors: the one that the draft starts from, the one after its context, and then the one after
  // each of its tokens.
  Cursor* trail = nullptr;
  int32_t resume = -1;  // Which of the last draft's to start from; -1 for a zeroed one.
  uint32_t min_probability = 0;
  Token max_token = 0;
  bool tree = false;
};

// A probability is a fraction of this, and always below it.
inline constexpr uint32_t kCertain = 1 << 16;

// What goes with each token of a draft. Parents come first, and probabilities never rise, so every
// prefix of a draft is a draft, and has its likeliest tokens.
struct Node {
  int16_t parent;        // -1 for a token that follows the context.
  uint16_t probability;  // That it is accepted: the product along its path.
  // Where it was found, with kInCorpus set if that is in the corpus. For a token that only the
  // corpus's counts propose, that is the corpus's first position.
  uint32_t origin;
};
inline constexpr uint32_t kInCorpus = 1U << 31;
// The origin of a token that forecasts propose, and no match does.
inline constexpr uint32_t kFromForecast = kInCorpus - 1;

}  // namespace draftd::blend
