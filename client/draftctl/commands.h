// draftctl's commands. Each returns the result to print, or the cause of failure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/draftctl/report.h"
#include "draftd/connection.h"

namespace draftd::ctl {

struct GlobalFlags {
  std::string server;
  double timeout_seconds = 60;
  bool json = false;
  std::string tenant;
  std::string routing_key;
  client::Credentials credentials;
};

struct VocabularyFlags {
  uint32_t size = 0;
  std::string tokenizer_id;
};

// What is not given is left to the daemon.
struct DraftFlags {
  std::string policy;
  std::optional<int32_t> max_draft;
  std::optional<int32_t> min_ngram;
  std::optional<int32_t> max_ngram;
  bool split_prompt = false;
  bool tree = false;
  std::optional<float> draft_cost;
  std::string corpus;
  std::string publish = "never";
  VocabularyFlags vocabulary;
  std::string stop_tokens;
  std::string banned_tokens;
};

struct GrammarFlags {
  std::string vocabulary;  // A path, or empty.
  std::vector<int32_t> end_tokens;
  std::string start_after;
  std::string whitespace = "any";
};

struct DraftCommand {
  DraftFlags draft;
  GrammarFlags grammar;
  // Paths, but for the regex. At most one is set.
  std::optional<std::string> schema;
  std::optional<std::string> regex;
  std::optional<std::string> ebnf;
  std::optional<std::string> structural_tag;
  std::string tokens;
  std::optional<std::string> tokens_file;
  int32_t output_length = 0;
  std::string hint;
  std::string provisional;
  std::optional<int32_t> tokens_left;
  std::string bitmask;
  std::string forecasts;
  bool explain = false;
};

struct ReplayCommand {
  DraftFlags draft = {.publish = "running"};
  GrammarFlags grammar;
  std::string trace;
  int concurrency = 1;
  std::optional<int32_t> threshold;
  std::optional<int32_t> token_budget;
  std::string corpus_file;
  std::vector<uint64_t> corpus_sizes;
  bool vllm_suffix = false;
};

struct TopCommand {
  double interval_seconds = 1;
  std::optional<int32_t> count;
};

struct HealthCommand {
  bool probe = false;
};

struct BenchCommand {
  DraftFlags draft;
  std::vector<std::string> traces;
  int batch = 256;
  int context = 32768;
  int clients = 1;
  int pause_us = 0;
  int steps = 1000;
  bool disturb = false;
};

struct InspectCommand {
  std::string client;
  std::optional<uint64_t> request;
};

struct RequestCommand {
  std::string name;
  std::string client;
  std::string vocabulary;  // A path, or empty.
  std::optional<uint32_t> last;
};

struct AddCorpusCommand {
  std::string name;
  std::string file;
  VocabularyFlags vocabulary;
};

struct CorpusFileCommand {
  std::string name;
  std::string file;
};

struct DropCorpusCommand {
  std::string name;
};

struct MaskCommand {
  std::string logits;
  std::string bitmask;
  std::string out;
  int32_t vocab_size = 0;
  std::vector<int32_t> mask_of_row;
  std::string d2t;
};

absl::StatusOr<Report> Health(const GlobalFlags& global, const HealthCommand& command);
absl::StatusOr<Report> Bench(const GlobalFlags& global, const BenchCommand& command);
absl::StatusOr<Report> Draft(const GlobalFlags& global, const DraftCommand& command);
absl::StatusOr<Report> Replay(const GlobalFlags& global, const ReplayCommand& command);
absl::StatusOr<Report> Inspect(const GlobalFlags& global, const InspectCommand& command);
// For a person it prints each request itself, and returns null.
absl::StatusOr<Report> ShowRequest(const GlobalFlags& global, const RequestCommand& command);
// Prints its frames as it goes, and returns null.
absl::StatusOr<Report> Top(const GlobalFlags& global, const TopCommand& command);
absl::StatusOr<Report> AddCorpus(const GlobalFlags& global, const AddCorpusCommand& command);
absl::StatusOr<Report> Mask(const GlobalFlags& global, const MaskCommand& command);
absl::StatusOr<Report> ExportCorpus(const GlobalFlags& global, const CorpusFileCommand& command);
absl::StatusOr<Report> ImportCorpus(const GlobalFlags& global, const CorpusFileCommand& command);
absl::StatusOr<Report> ListCorpora(const GlobalFlags& global);
absl::StatusOr<Report> DropCorpus(const GlobalFlags& global, const DropCorpusCommand& command);

}  // namespace draftd::ctl
