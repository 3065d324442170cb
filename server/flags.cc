#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <limits>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/policy/policies.h"
#include "server/transport/grpc/address.h"

namespace draftd {
namespace {

const CLI::Range kPositive(1, std::numeric_limits<int32_t>::max());

void AddDefaults(CLI::App& group, DraftOptions& options) {
  std::map<std::string, PolicyId> policies;
  for (const PolicyId policy : AllPolicies()) policies[PolicyOf(policy).traits().name] = policy;
  group
      .add_option_function<std::string>(
          "--policy",
          [&options, policies](const std::string& name) { options.policy = policies.at(name); },
          "How drafts are made")
      ->check(CLI::IsMember(policies))
      ->default_str("blend");
  group.add_option("--max-draft", options.max_draft, "The most tokens in a draft");
  group.add_option("--min-ngram", options.min_ngram, "The shortest match to draft from");
  group.add_option("--max-ngram", options.max_ngram, "The longest match to look for; 0 for any");
  group.add_option("--draft-cost", options.draft_cost,
                   "Of verifying a token, as a fraction of a step");
}

CLI::Option* AddSeconds(CLI::App& group, const char* name, std::chrono::seconds& value,
                        const char* help) {
  return group
      .add_option_function<int32_t>(
          name, [&value](int32_t seconds) { value = std::chrono::seconds(seconds); }, help)
      ->default_str(std::to_string(value.count()));
}

// Turns "8GiB" into bytes, and returns an error or nothing. A negative size would wrap round.
std::string ParseSize(std::string& text) {
  if (absl::StrContains(text, '-')) return "must not be negative";
  return CLI::AsSizeValue(/*kb_is_1000=*/false)(text);
}

CLI::Option* AddSize(CLI::App& group, const char* name, auto& bytes, const char* help) {
  return group.add_option(name, bytes, help)->transform(CLI::Validator(ParseSize, "SIZE"));
}

void AddLimits(CLI::App& group, Limits& limits, transport::ServerOptions& server) {
  AddSize(group, "--memory", limits.memory_bytes, "The budget for all tokens and indexes")
      ->default_str("8GiB");
  AddSize(group, "--tenant-memory", limits.tenant_memory_bytes,
          "Each tenant's part of it; 0 for all");
  AddSize(group, "--max-message-bytes", server.max_message_bytes, "In one message to the daemon")
      ->check(kPositive)
      ->default_str("64MiB");
  AddSize(group, "--max-buffered-bytes", server.max_buffered_bytes,
          "Of all messages on their way in")
      ->default_str("1GiB");
  group.add_option("--max-request-tokens", limits.request_tokens, "In one history");
  group.add_option("--max-step-rows", limits.step_rows, "In each section of a step");
  group.add_option("--max-client-requests", limits.client_requests, "Open at once, per client");
  group.add_option("--max-clients", limits.clients, "Holding a lease at once");
  group.add_option("--max-calls", server.max_calls, "And streams, in progress at once")
      ->check(kPositive);
  group.add_option("--max-queued-rows", limits.queued_rows, "Waiting for a batch, of all clients");
  AddSeconds(group, "--lease-seconds", limits.lease, "How long a silent client keeps its requests");
  AddSize(group, "--max-corpus-bytes", limits.corpus_bytes,
          "In one corpus; its oldest published text goes first")
      ->default_str("3GiB");
  group.add_option("--max-corpora", limits.corpora, "At once");
  AddSeconds(group, "--corpus-idle-seconds", limits.corpus_idle,
             "Until an unused corpus that was never loaded into is dropped; 0 for never");
  AddSeconds(group, "--grammar-seconds", limits.grammar_time,
             "Of CPU time, to compile one grammar");
  AddSize(group, "--grammar-memory", limits.grammar_memory_bytes,
          "For compiling one grammar; up to three are compiled at once")
      ->default_str("1GiB");
}

void AddSecurity(CLI::App& group, transport::ServerOptions& server) {
  const auto set_mode = [&](const std::string& mode) {
    if (mode.empty() || mode.size() > 4 ||
        mode.find_first_not_of("01234567") != std::string::npos) {
      throw CLI::ValidationError("--socket-mode", "must be octal, such as 660");
    }
    server.socket_mode = std::stoul(mode, nullptr, 8);
  };
  group.add_option_function<std::string>("--socket-mode", set_mode, "Of a Unix socket, in octal")
      ->default_str("600")
      ->take_last();  // The image gives one, and its user may give another.
  auto* key = group.add_option("--tls-key", server.tls_key, "A PEM file");
  auto* certificate =
      group.add_option("--tls-cert", server.tls_certificate, "A PEM file; turns TLS on")
          ->needs(key);
  key->needs(certificate);
  auto* client_ca = group
                        .add_option("--tls-client-ca", server.tls_client_ca,
                                    "Admit only clients with its certificates")
                        ->needs(certificate);
  auto* credentials = group.add_option("--credentials", server.credentials,
                                       "A JSON file of callers and their tenants");
  // An empty path, from a variable that was not set, must not turn a guard off.
  for (CLI::Option* path : {key, certificate, client_ca, credentials}) {
    path->check(CLI::ExistingFile);
  }
  group.add_flag("--allow-insecure", server.allow_insecure,
                 "Listen on TCP without credentials, or beyond loopback without TLS");
}

void AddLifecycle(CLI::App& group, Flags& flags) {
  group.add_option("--state-dir", flags.state_dir, "Where corpora are kept across restarts");
  AddSeconds(group, "--snapshot-seconds", flags.snapshot_interval,
             "Between saves of changed corpora")
      ->check(kPositive);
  AddSeconds(group, "--stuck-seconds", flags.stuck_batch,
             "Until a running batch fails health checks")
      ->check(kPositive);
  AddSeconds(group, "--shutdown-seconds", flags.shutdown, "The longest that stopping may take")
      ->check(kPositive);
  group
      .add_option("--exit-with-parent", flags.parent, "Stop when the parent, of this id, has ended")
      ->type_name("PID")
      ->check(kPositive);
}

void AddBroker(CLI::App& group, fleet::Options& options) {
  const auto check_url = [](const std::string& url) {
    const bool known = absl::StartsWith(url, "nats://") || absl::StartsWith(url, "tls://");
    return known && !absl::EndsWith(url, "/") ? "" : "must be nats://HOST:PORT or tls://HOST:PORT";
  };
  auto* broker =
      group.add_option("--broker", options.urls, "nats://HOST:PORT, or several with commas")
          ->delimiter(',')
          ->envname("DRAFTD_BROKER")
          ->check(check_url);
  const auto add_file = [&](const char* name, std::string& path, const char* help) {
    return group.add_option(name, path, help)->check(CLI::ExistingFile)->needs(broker);
  };
  add_file("--broker-tls-ca", options.tls_ca, "A PEM file; turns TLS on");
  auto* key = add_file("--broker-tls-key", options.tls_key, "A PEM file");
  key->needs(add_file("--broker-tls-cert", options.tls_certificate, "A PEM file")->needs(key));
  add_file("--broker-credentials", options.credentials, "A .creds file of NATS");
  add_file("--broker-token-file", options.token_file, "A file with the broker's token");
  AddSize(group, "--broker-bytes", options.stream_bytes, "Of loads, and again of published text")
      ->check(CLI::Range(size_t{1} << 20, size_t{1} << 50))
      ->default_str("1GiB");
  group.add_option("--broker-replicas", options.replicas, "Of a new stream; 0 for 3 in a cluster")
      ->check(CLI::Range(0, 5));
  AddSize(group, "--broker-queue-bytes", options.queue_bytes, "Of text that may wait to be sent")
      ->default_str("256MiB");
}

void AddMonitoring(CLI::App& group, Flags& flags) {
  // The HTTP server would take a bare port to mean every interface.
  const auto check_address = [](const std::string& text) {
    const auto address = transport::Address::Parse(text);
    return address.ok() && !address->host.empty() ? "" : "must be HOST:PORT";
  };
  group.add_option("--metrics-listen", flags.metrics_listen, "HOST:PORT, for Prometheus")
      ->check(check_address);
  const auto set_format = [&](const std::string& name) {
    flags.log_format = name == "json" ? ops::LogFormat::kJson : ops::LogFormat::kText;
  };
  group.add_option_function<std::string>("--log-format", set_format, "Of standard error")
      ->check(CLI::IsMember({"text", "json"}))
      ->default_str("text");
}

// The same message as a caller would get, and the flags as they are typed.
void CheckDefaults(const DraftOptions& options) {
  const absl::Status status = CheckDraftOptions(options);
  if (status.ok()) return;
  throw CLI::ValidationError(
      absl::StrCat("--max-draft ", options.max_draft, " --min-ngram ", options.min_ngram,
                   " --max-ngram ", options.max_ngram, " --draft-cost ", options.draft_cost),
      std::string(status.message()));
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("A drafting daemon for speculative decoding.", "draftd");
  app.set_version_flag("--version", DRAFTD_VERSION);
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", flags.server.listen, "unix:PATH or HOST:PORT")
      ->envname("DRAFTD_LISTEN");
  app.add_option("--device", flags.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--weights", flags.weights,
                 "For blend, from draftd-train, in place of the built-in ones");
  app.add_option("--index-threads", flags.coordinator.index_threads,
                 "Threads that index long prompts");
  app.add_option("--cpu-threads", flags.cpu_threads, "Threads that run a batch on the CPU")
      ->check(CLI::Range(1, 256));
  app.add_option("--polling-streams", flags.server.polling_streams,
                 "Engines that are awaited on a busy core each, for the least latency")
      ->check(CLI::Range(0, 256));
  app.add_flag_callback(
      "--no-lanes", [&] { flags.server.lanes = false; },
      "Keep all steps on gRPC, even those of clients on this host");
  AddMonitoring(*app.add_option_group("Monitoring"), flags);
  AddDefaults(*app.add_option_group("Defaults", "For requests that do not choose"),
              flags.server.defaults);
  AddLimits(*app.add_option_group("Limits"), flags.coordinator.limits, flags.server);
  AddSecurity(*app.add_option_group("Security"), flags.server);
  AddLifecycle(*app.add_option_group("Restarts and faults"), flags);
  AddBroker(*app.add_option_group("Broker", "For sharing corpora with other daemons"), flags.fleet);
  app.callback([&] { CheckDefaults(flags.server.defaults); });
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  return std::nullopt;
}

}  // namespace draftd
