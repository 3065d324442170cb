// What the daemon and its compiler process say to each other, over a socket.
//
//   daemon    the vocabulary
//   compiler  `true`, when it is ready
//
// And then, for each grammar:
//
//   daemon    a Job, and then the grammar's source
//   compiler  why the grammar may give no masks, as a status
//   compiler  a status, and then what it has Compiled
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/status_macros.h"
#include "server/grammar/byte_table.h"
#include "server/grammar/schema_masks.h"
#include "server/grammar/vocabulary.h"

namespace draftd::grammar {

// The compiler process is the daemon's own program, started under this name.
inline constexpr char kCompilerName[] = "draftd-grammar-compiler";
// Of a compiled grammar's JSON. Reading it takes some ten times that, for a moment.
inline constexpr size_t kMaxCompiledBytes = 32 << 20;

struct Job {
  GrammarKind kind;
  Whitespace whitespace;
  bool engine_decides;
  std::chrono::milliseconds cpu_time;
  size_t memory_bytes;
};

// It has one of the first three. The others are as in Grammar.
struct Compiled {
  CompiledSchema schema;
  ByteTable table;
  std::string json;  // As xgrammar writes a compiled grammar.
  std::vector<Token> banned;
  absl::Status refusal;
};

// One end of the socket. Both ends are one program, so plain values travel as their bytes.
class CompilerPipe {
 public:
  // `check` is called now and then during a wait, and an error of its ends the wait. It must
  // outlive this.
  CompilerPipe(int socket, absl::FunctionRef<absl::Status()> check)
      : socket_(socket), check_(check) {}

  // Each takes plain values, strings, vectors, statuses and the types above. UNAVAILABLE if the
  // other end has gone.
  template <typename... Parts>
  absl::Status Write(const Parts&... parts) {
    absl::Status status;
    (void)((status = WritePart(parts)).ok() && ...);
    return status;
  }
  template <typename... Parts>
  absl::Status Read(Parts&... parts) {
    absl::Status status;
    (void)((status = ReadPart(parts)).ok() && ...);
    return status;
  }

 private:
  // The fields of a type that is not plain.
  static auto Fields(auto& part) requires requires { part.end_tokens; }
  {
    return std::tie(part.encoding, part.size, part.lengths, part.text, part.end_tokens,
                    part.control_tokens);
  }
  static auto Fields(auto& part) requires requires { part.json; }
  { return std::tie(part.schema, part.table, part.json, part.banned); }
  static auto Fields(auto& part) requires requires { part.automaton; }
  {
    auto& automaton = part.automaton;
    return std::tie(automaton.states, automaton.edges, automaton.jumps, part.wide_states,
                    part.staying);
  }
  static auto Fields(auto& part) requires requires { part.classes; }
  { return std::tie(part.classes, part.class_count, part.next, part.forced_bytes, part.masks); }
  static auto Fields(auto& part) requires requires { part.wholes; }
  { return std::tie(part.wholes, part.changes, part.entries); }

  absl::Status WritePart(const absl::Status& part) { return Write(part.code(), part.message()); }
  absl::Status ReadPart(absl::Status& part);

  template <typename Part>
  absl::Status WritePart(const Part& part) {
    if constexpr (requires { Fields(part); }) {
      return std::apply([&](const auto&... fields) { return Write(fields...); }, Fields(part));
    } else if constexpr (requires { part.data(); }) {
      DRAFTD_RETURN_IF_ERROR(WritePart(part.size()));
      return Send(std::as_bytes(std::span(part.data(), part.size())));
    } else {
      return Send(std::as_bytes(std::span(&part, 1)));
    }
  }

  template <typename Part>
  absl::Status ReadPart(Part& part) {
    if constexpr (requires { Fields(part); }) {
      return std::apply([&](auto&... fields) { return Read(fields...); }, Fields(part));
    } else if constexpr (requires { part.data(); }) {
      size_t size = 0;
      DRAFTD_RETURN_IF_ERROR(ReadPart(size));
      if (size > kMaxCompiledBytes) return absl::InternalError("the compiler's pipe is damaged");
      part.resize(size);
      return Receive(std::as_writable_bytes(std::span(part)));
    } else {
      return Receive(std::as_writable_bytes(std::span(&part, 1)));
    }
  }

  absl::Status Send(std::span<const std::byte> bytes);
  absl::Status Receive(std::span<std::byte> bytes);
  absl::Status Await(int16_t events);

  const int socket_;
  const absl::FunctionRef<absl::Status()> check_;
};

}  // namespace draftd::grammar
