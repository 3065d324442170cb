// Lookups and insertions in blend's index.
#pragma once

#include <cstdint>

#include "kernels/batch/blend_layout.h"
#include "kernels/runtime/lanes.h"

namespace draftd::blend {

// Hashes the `count` tokens before `end`, at most kLongestOrder, to a number below `range`.
DRAFTD_HD uint32_t HashBefore(const Token* end, int count, uint32_t range) {
  uint32_t hash = 0;
  DRAFTD_UNROLL
  for (int i = 1; i <= kLongestOrder; ++i) {
    if (i > count) continue;  // A fixed bound keeps the GPU's code short.
    hash = (hash + static_cast<uint32_t>(end[-i]) + 1) * 0x9e3779b1U;
    hash ^= hash >> 15;
  }
  return static_cast<uint32_t>(uint64_t{hash * 0x85ebca6bU} * range >> 32);
}

DRAFTD_HD Bucket& BucketFor(const IndexView& index, int order, const Token* end) {
  Bucket* table = reinterpret_cast<Bucket*>(index.words) + size_t{index.bucket_count} * order;
  return table[HashBefore(end, 1 << order, index.bucket_count)];
}

DRAFTD_HD uint32_t& CounterFor(const IndexView& index, Token token) {
  uint32_t* counters = index.words + size_t{index.bucket_count} * kOrders * kBucketSlots;
  return counters[HashBefore(&token + 1, 1, index.bucket_count * kCountersPerBucket)];
}

// How often the token is in the source, or more if it shares its counter.
DRAFTD_HD uint32_t CountOf(const SourceView& source, Token token) {
  return source.size() == 0 ? 0 : CounterFor(source.index, token);
}

// Each slot keeps the greater of what it has and what comes, and passes the lesser on. Whatever the
// order of insertions, concurrent ones too, the bucket ends up with the greatest positions, sorted.
DRAFTD_HD void InsertInto(Bucket& bucket, Position position) {
  // Slots only rise, so one that was seen to be greater needs no atomic.
  const Bucket seen = bucket;
  DRAFTD_UNROLL
  for (int slot = 0; slot < kBucketSlots; ++slot) {
    if (seen.slots[slot] < position) {
      position = Min(position, AtomicMax(bucket.slots[slot], position));
    }
  }
}

// An insertion is one job per table, and one for the counter, so that lanes can share it.
inline constexpr int kInsertJobs = kOrders + 1;

// `token` points at the token of `position`, and has `preceding` readable tokens before it.
DRAFTD_HD void RunInsertJob(const IndexView& index, int job, const Token* token, Position position,
                            uint32_t preceding) {
  if (*token == kSeparator) return;
  if (job == kOrders) {
    AtomicAdd(CounterFor(index, *token), 1);
  } else if (preceding >= 1U << job) {
    InsertInto(BucketFor(index, job, token), position);
  }
}

// The same for a position of a source that has not wrapped round.
DRAFTD_HD void RunInsertJob(const SourceView& source, int job, Position position) {
  const uint32_t offset = position - source.begin;
  if (source.tags != nullptr && source.tags[offset / kLineTokens] == kContextTag) return;
  RunInsertJob(source.index, job, source.tokens + offset, position, offset);
}

// Stores a line and takes the one that it overwrites out of the counters. That line's slots stay:
// they are older than any live position, so they are pushed out first, and queries pass over them.
template <typename Lanes>
DRAFTD_HD void StoreLine(const Feed& feed) {
  const bool counted = feed.overwrites && *feed.destination_tag != kContextTag;
  for (uint32_t i = Lanes::index(); i < kLineTokens; i += Lanes::kCount) {
    if (counted && feed.destination[i] != kSeparator) {
      AtomicAdd(CounterFor(feed.index, feed.destination[i]), UINT32_MAX);
    }
    feed.destination[i] = feed.tokens[kLongestOrder + i];
  }
  WriteOnce<Lanes>(*feed.destination_tag, feed.tag);
}

template <typename Lanes>
DRAFTD_HD void IndexLine(const Feed& feed, int job) {
  if (feed.tag == kContextTag) return;
  for (uint32_t i = Lanes::index(); i < kLineTokens; i += Lanes::kCount) {
    RunInsertJob(feed.index, job, feed.tokens + kLongestOrder + i, feed.position + i,
                 kLongestOrder);
  }
}

}  // namespace draftd::blend
