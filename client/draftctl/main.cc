// draftctl's command line.
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <limits>

#include "base/escape.h"
#include "base/private_socket.h"
#include "client/draftctl/commands.h"
#include "client/draftctl/from_flags.h"
#include "draftd/connection.h"

namespace draftd::ctl {
namespace {

constexpr int32_t kMaxInt = std::numeric_limits<int32_t>::max();

void AddVocabularyFlags(CLI::App& app, VocabularyFlags& flags) {
  app.add_option("--vocab-size", flags.size, "Refuse ids of this size or more")
      ->check(CLI::Range(1U, 1U << 31));
  app.add_option("--tokenizer-id", flags.tokenizer_id,
                 "The fingerprint that ties a corpus to a tokenizer");
}

std::vector<std::string> PolicyNames() {
  std::vector<std::string> names;
  for (int number = 1; v1::Policy_IsValid(number); ++number) {
    names.push_back(Name(static_cast<v1::Policy>(number)));
  }
  return names;
}

void AddDraftFlags(CLI::App& app, DraftFlags& flags) {
  app.add_option("--policy", flags.policy, "How drafts are made")
      ->check(CLI::IsMember(PolicyNames()));
  app.add_option("--max-draft", flags.max_draft, "The most tokens in a draft");
  app.add_option("--min-ngram", flags.min_ngram, "The shortest match to draft from");
  app.add_option("--max-ngram", flags.max_ngram, "The longest match to look for; 0 for any");
  app.add_flag("--split-prompt", flags.split_prompt, "ngram: search prompt and output separately");
  app.add_option("--stop", flags.stop_tokens, "Stop tokens");
  app.add_option("--ban", flags.banned_tokens, "Tokens never to draft");
  app.add_option("--corpus", flags.corpus, "blend: draft from this corpus too");
  app.add_flag("--tree", flags.tree, "blend: draft a tree, not a chain");
  app.add_option("--draft-cost", flags.draft_cost,
                 "blend: of verifying a token, as a fraction of a step");
  AddVocabularyFlags(app, flags.vocabulary);
}

void AddPublishFlag(CLI::App& app, DraftFlags& flags) {
  app.add_option("--publish", flags.publish, "When output goes into the corpus")
      ->check(CLI::IsMember({"running", "close", "never"}))
      ->capture_default_str();
}

CLI::Option* AddVocabularyFile(CLI::App& app, std::string& path, const std::string& use) {
  return app.add_option("--vocabulary", path, "A .tiktoken file or a tokenizer.json, " + use)
      ->check(CLI::ExistingFile);
}

// Returns --end-token, which any grammar needs.
CLI::Option* AddGrammarFlags(CLI::App& app, GrammarFlags& flags, CLI::Option* vocabulary) {
  CLI::Option* end_token =
      app.add_option("--end-token", flags.end_tokens, "The ids that end a grammar's output")
          ->delimiter(',')
          ->allow_extra_args(false)
          ->check(CLI::Range(0, kMaxInt))
          ->needs(vocabulary);
  app.add_option("--start-after", flags.start_after, "Ids after which the grammar starts")
      ->needs(end_token);
  app.add_option("--whitespace", flags.whitespace, "What JSON has between its parts")
      ->check(CLI::IsMember({"any", "spaces", "none"}))
      ->capture_default_str()
      ->needs(end_token);
  return end_token;
}

void AddFlags(CLI::App& app, DraftCommand& command) {
  CLI::App& history = *app.add_option_group("History");
  history.add_option("--tokens", command.tokens, "Ids apart by commas");
  history.add_option("--tokens-file", command.tokens_file, "Ids apart by commas or white space");
  history.require_option(1);
  app.add_option("--output-length", command.output_length, "How many of the last ids are output");
  app.add_option("--hint", command.hint, "Ids to copy from that are not in the history");
  app.add_option("--provisional", command.provisional, "Ids that another drafter has proposed");
  app.add_option("--tokens-left", command.tokens_left, "Tokens that may still be generated");
  app.add_option("--bitmask", command.bitmask, "A .npy file with a mask for each position");
  app.add_option("--forecasts", command.forecasts, "A file of the model's earlier forward passes");
  app.add_flag("--explain", command.explain, "Quote the passage that each part came from");
  CLI::Option* vocabulary =
      AddVocabularyFile(app, command.grammar.vocabulary, "to show the draft as text");
  CLI::Option* end_token = AddGrammarFlags(app, command.grammar, vocabulary);
  CLI::App& grammar = *app.add_option_group("Grammar", "What the output must obey");
  const auto add = [&](const char* name, std::optional<std::string>& value, const char* help) {
    grammar.add_option(name, value, help)->needs(vocabulary, end_token);
  };
  add("--schema", command.schema, "A file with a JSON schema");
  add("--regex", command.regex, "A regular expression");
  add("--ebnf", command.ebnf, "A file with an EBNF grammar");
  add("--structural-tag", command.structural_tag, "A file with one, in JSON");
  grammar.require_option(0, 1);
  AddDraftFlags(app, command.draft);
}

void AddFlags(CLI::App& app, ReplayCommand& command) {
  app.add_option("trace", command.trace, "A JSON Lines file of prompts and responses")->required();
  app.add_option("--concurrency", command.concurrency, "Requests running at once")
      ->check(CLI::Range(1, kMaxInt))
      ->capture_default_str();
  app.add_option("--threshold", command.threshold, "The most tokens to verify in one step");
  app.add_option("--token-budget", command.token_budget,
                 "blend: the most draft tokens in one step");
  CLI::Option* vocabulary =
      AddVocabularyFile(app, command.grammar.vocabulary, R"(for each line's "schema")");
  vocabulary->needs(AddGrammarFlags(app, command.grammar, vocabulary));
  AddPublishFlag(app, command.draft);
  AddDraftFlags(app, command.draft);
  CLI::Option* file =
      app.add_option("--corpus-from", command.corpus_file,
                     "blend: replay several times, with more and more of this file in a corpus")
          ->excludes("--corpus");
  app.add_option("--corpus-sizes", command.corpus_sizes, "How many of its tokens, apart by commas")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::Range(0, kMaxInt))
      ->needs(file);
  const std::vector<CLI::Option*> others = app.get_options();
  CLI::Option* suffix = app.add_flag("--vllm-suffix", command.vllm_suffix,
                                     "Draft as vLLM's suffix method does, with no daemon");
  for (CLI::Option* other : others) {
    const std::string name = other->get_name();
    if (name != "trace" && name != "--concurrency" && name != "--max-draft" && name != "--help") {
      suffix->excludes(other);
    }
  }
}

void AddFlags(CLI::App& app, TopCommand& command) {
  app.add_option("--interval", command.interval_seconds, "Seconds between frames")
      ->check(CLI::Range(0.01, 86400.0))
      ->capture_default_str();
  app.add_option("--count", command.count, "Stop after this many frames")
      ->check(CLI::Range(1, kMaxInt));
}

void AddFlags(CLI::App& app, HealthCommand& command) {
  app.add_flag("--probe", command.probe, "Only the health check, which needs no token");
}

void AddFlags(CLI::App& app, BenchCommand& command) {
  const auto add = [&](const char* name, int& value, int low, int high, const char* help) {
    app.add_option(name, value, help)->check(CLI::Range(low, high))->capture_default_str();
  };
  app.add_option("traces", command.traces,
                 "Trace files to take text from; by default it is made up");
  add("--batch", command.batch, 1, 1 << 16, "Requests of each client");
  add("--context", command.context, 1, 1 << 22, "Tokens in each prompt");
  add("--clients", command.clients, 1, 1024, "Each with a thread and a connection");
  add("--pause-us", command.pause_us, 0, 10'000'000, "Between one reply and the next message");
  add("--steps", command.steps, 1, 1'000'000, "Of each client");
  app.add_flag("--disturb", command.disturb,
               "Time as many again while another client opens 128k prompts and loads a corpus");
  AddPublishFlag(app, command.draft);
  AddDraftFlags(app, command.draft);
}

void AddFlags(CLI::App& app, InspectCommand& command) {
  CLI::Option* client = app.add_option("client", command.client, "List this client's requests");
  app.add_option("request", command.request, "Only this one")->needs(client);
}

void AddFlags(CLI::App& app, RequestCommand& command) {
  app.add_option("id", command.name, "The engine's own id for it")->required();
  app.add_option("--client", command.client, "Look only among this client's requests");
  AddVocabularyFile(app, command.vocabulary, "to show tokens as text");
  app.add_option("--last", command.last, "Tokens of history to show: 256, or all with --json")
      ->check(CLI::Range(0, kMaxInt));
}

void AddFlags(CLI::App& app, AddCorpusCommand& command) {
  app.add_option("name", command.name)->required();
  app.add_option("file", command.file, R"(A trace, or lines of {"tokens": [...]})")->required();
  AddVocabularyFlags(app, command.vocabulary);
}

void AddFlags(CLI::App& app, CorpusFileCommand& command) {
  app.add_option("name", command.name)->required();
  app.add_option("file", command.file, "In the format of a snapshot")->required();
}

void AddFlags(CLI::App& app, DropCorpusCommand& command) {
  app.add_option("name", command.name)->required();
}

void AddFlags(CLI::App& app, MaskCommand& command) {
  app.add_option("--logits", command.logits, "A .npy file of float32, float16 or bfloat16")
      ->required();
  app.add_option("--bitmask", command.bitmask, "A .npy file of int32")->required();
  app.add_option("--out", command.out, "The .npy file to write")->required();
  app.add_option("--vocab-size", command.vocab_size, "Columns from here on become -inf")
      ->check(CLI::Range(1, kMaxInt));
  app.add_option("--mask-of-row", command.mask_of_row, "Each row's mask, or -1 to skip the row")
      ->delimiter(',');
  app.add_option("--d2t", command.d2t, "A .npy file of int32: column j is token j + d2t[j]");
}

class Program {
 public:
  Program() {
    app_.set_version_flag("--version", DRAFTD_VERSION);
    app_.require_subcommand(1)->fallthrough();
    app_.add_option("--server", global_.server, "unix:PATH or HOST:PORT")
        ->envname("DRAFTD_SERVER")
        ->capture_default_str();
    app_.add_option("--timeout", global_.timeout_seconds, "Seconds to wait for each call")
        ->check(CLI::Range(0.001, 86400.0))
        ->capture_default_str();
    app_.add_option("--tenant", global_.tenant, "Whose requests and corpora")
        ->envname("DRAFTD_TENANT");
    app_.add_option("--routing-key", global_.routing_key, "Picks a daemon behind a proxy")
        ->envname("DRAFTD_ROUTING_KEY");
    app_.add_flag("--json", global_.json, "Print one JSON object");

    AddCommand(app_, "health", "Check the daemon, and show its device and limits", Health);
    AddCommand(app_, "draft", "Draft once, for the tokens given", Draft);
    AddCommand(app_, "replay", "Count the steps that a recorded workload takes", Replay);
    AddCommand(app_, "bench", "Time steps under load, beside an echo of their bytes", Bench);
    AddCommand(app_, "mask", "Mask logits with a grammar's bitmask", Mask);
    AddCommand(app_, "inspect", "Show the daemon's totals, or a client's requests", Inspect);
    AddCommand(app_, "request", "Show a live request's history and last draft", ShowRequest);
    AddCommand(app_, "top", "Watch the clients, their tokens per step, and the corpora", Top);
    CLI::App& corpus = *app_.add_subcommand("corpus", "Manage corpora")->require_subcommand(1);
    AddCommand(corpus, "add", "Add a file's documents, all or none", AddCorpus);
    corpus.add_subcommand("list", "List the corpora")->callback([this] {
      status_ = CheckDaemon(global_);
      if (status_.ok()) Show(ListCorpora(global_));
    });
    AddCommand(corpus, "export", "Write a corpus to a file", ExportCorpus);
    AddCommand(corpus, "import", "Add an exported file or a snapshot, all or none", ImportCorpus);
    AddCommand(corpus, "drop", "Drop a corpus", DropCorpus);
  }

  int Run(int argc, char** argv) {
    const auto credentials = client::Credentials::FromEnvironment();
    status_ = credentials.status();
    global_.credentials = credentials.value_or(client::Credentials());
    try {
      if (status_.ok()) app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error);
    }
    if (status_.ok() && !std::cout.flush()) {
      status_ = absl::DataLossError("cannot write the output");
    }
    if (status_.ok()) return EXIT_SUCCESS;
    std::cerr << "draftctl: ";
    if (absl::IsUnavailable(status_) || absl::IsDeadlineExceeded(status_)) {
      std::cerr << "no answer from a daemon";
      // The errors of a private socket say where it is.
      const std::string address = Connect(global_).address();
      if (WhyNotToCall(address).empty()) std::cerr << " at " << Escaped(address);
      std::cerr << ": ";
    }
    std::cerr << status_.message() << '\n';
    return EXIT_FAILURE;
  }

 private:
  void Show(const absl::StatusOr<Report>& report) {
    status_ = report.status();
    if (report.ok() && !report->is_null()) Print(*report, global_.json);
  }

  template <typename Command>
  void AddCommand(CLI::App& parent, const char* name, const char* description,
                  absl::StatusOr<Report> (*run)(const GlobalFlags&, const Command&)) {
    auto command = std::make_shared<Command>();
    CLI::App& app = *parent.add_subcommand(name, description);
    AddFlags(app, *command);
    app.callback([this, run, command] {
      // Health checks for itself, since a probe needs no credentials.
      if constexpr (!std::is_same_v<Command, HealthCommand>) status_ = CheckDaemon(global_);
      if (status_.ok()) Show(run(global_, *command));
    });
  }

  CLI::App app_{"Talks to a draftd daemon.", "draftctl"};
  GlobalFlags global_{.server = DefaultAddress()};
  absl::Status status_;
};

}  // namespace
}  // namespace draftd::ctl

int main(int argc, char** argv) { return draftd::ctl::Program().Run(argc, argv); }
