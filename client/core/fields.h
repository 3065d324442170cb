// The numbers of the fields of draftd.proto that the client core uses, by message.
#pragma once

namespace draftd::client::core::field {

// clang-format off
struct StepRequest {
  enum { kClientId = 1, kSequence = 2, kOpens = 3, kTruncates = 5, kAppends = 6, kDrafts = 7,
         kCloses = 8, kWait = 9, kLast = 10, kWantLimits = 12, kLane = 13, kForecasts = 14,
         kHeadForecasts = 15 };
};
struct Open {
  enum { kId = 1, kTokens = 2, kOutputLength = 3, kVocabSize = 5, kHint = 6, kPublish = 12,
         kGrammar = 14, kVocabulary = 15, kName = 16 };
};
struct Grammar { enum { kVocabularyId = 5 }; };
struct Vocabulary { enum { kId = 1 }; };
struct Truncates { enum { kIds = 1, kLengths = 2 }; };
struct Appends { enum { kIds = 1, kOffsets = 2, kCounts = 3, kTokens = 4 }; };
struct Forecasts {
  enum { kIds = 1, kLengths = 2, kCounts = 3, kWidths = 4, kTokens = 5, kParents = 6,
         kTopTokens = 7, kTopLogits = 8 };
};
struct Drafts {
  enum { kIds = 1, kMaxDraft = 2, kTokensLeft = 3, kProvisionalCounts = 4, kProvisionalTokens = 5,
         kThreshold = 6, kDraftCost = 7, kTokenBudget = 8, kMaskCounts = 9, kMaskWords = 10,
         kMasks = 11, kDraftPastMasks = 12, kBlankId = 14, kWantMasks = 15 };
};

struct StepReply {
  enum { kInstanceId = 1, kSequence = 2, kRefusal = 3, kErrors = 4, kDrafts = 5, kLimits = 7,
         kLane = 8, kGrammarErrors = 9, kLastChange = 10 };
};
struct Error { enum { kCode = 1, kMessage = 2 }; };
struct RowError { enum { kSection = 1, kId = 3, kError = 4 }; };
struct DraftResults {
  enum { kCounts = 1, kMatchLengths = 2, kSources = 3, kTokens = 4, kParents = 5,
         kProbabilities = 6, kDeadEnds = 8, kMaskCounts = 11, kMaskWords = 12,
         kMasks = 13 };
};
struct Limits {
  enum { kMaxMessageBytes = 2, kMaxStepRows = 4, kGrammarSeconds = 17, kMaxHeadForecasts = 19 };
};
struct LaneReply { enum { kName = 1, kTicket = 2, kGranted = 3, kRefusal = 4 }; };
// clang-format on

}  // namespace draftd::client::core::field
