// Everything else that is read from a caller or a file.
#define XXH_INLINE_ALL
#include <sys/mman.h>
#include <xxhash.h>

#include <cstring>
#include <sstream>

#include "base/file_descriptor.h"
#include "client/draftctl/npy.h"
#include "client/trace/token_files.h"
#include "kernels/backend/cpu_backend.h"
#include "server/coordinator/coordinator.h"
#include "server/coordinator/step_builder.h"
#include "server/service/credentials.h"
#include "server/snapshot/file.h"
#include "server/snapshot/messages.h"
#include "server/transport/grpc/address.h"
#include "tests/fuzz/targets.h"

namespace draftd::fuzz {
namespace {

// The path of a file with these contents, until the next call.
std::string AsFile(absl::string_view contents) {
  static const FileDescriptor file(memfd_create("input", 0));
  Require(ftruncate(file.get(), 0) == 0 &&
              pwrite(file.get(), contents.data(), contents.size(), 0) == std::ssize(contents),
          "the input is written");
  return "/proc/self/fd/" + std::to_string(file.get());
}

// A fuzzer cannot guess checksums, and would never get past them.
void MendChecksums(std::string& file) {
  uint64_t frame[2] = {};
  size_t at = sizeof(CorpusPreamble);
  if (SnapshotHeader header = {}; file.size() >= at + sizeof(header) && file[8] >= 2) {
    std::memcpy(&header, &file[at], sizeof(header));
    header = SnapshotHeader::Make(header.frame_bytes, header.evicted_lines, header.may_expire != 0);
    std::memcpy(&file[at], &header, sizeof(header));
    at += sizeof(header);
  }
  for (; at + sizeof(frame) <= file.size(); at += sizeof(frame) + frame[0]) {
    std::memcpy(frame, &file[at], sizeof(frame[0]));
    frame[0] = std::min(frame[0], file.size() - at - sizeof(frame));
    frame[1] = XXH64(&file[at + sizeof(frame)], frame[0], frame[1]);
    std::memcpy(&file[at], frame, sizeof(frame));
  }
}

}  // namespace

void CorpusFile(Input input) {
  std::string bytes(input.rest());
  if (bytes.size() % 8 != 0) MendChecksums(bytes);
  static const auto coordinator =
      Coordinator::Create(MakeCpuBackend(), {.limits = {.corpus_bytes = 32 << 10}}).value();
  CorpusStore& store = coordinator->corpora();
  const auto restored = RestoreFile(AsFile(bytes), store, [](const CorpusName&) { return true; });
  Require(store.size() == (restored.ok() ? 1 : 0), "a file is restored whole or not at all");
  std::istringstream file(bytes);
  const absl::Status imported =
      ReadCorpus(file, [](const v1::LoadRequest&) { return absl::OkStatus(); });
  if (!restored.ok()) return;
  Require(imported.ok(), "what is restored can be imported");
  store.FinishRestoring();
  const CorpusCopy corpus = store.Copy(restored->first).value();
  Require(store.Drop(corpus.key.name, corpus.key.tenant).ok(), "it can be dropped");
  LoadAssembler again(store, kAnyone);
  const absl::Status loaded = WriteMessages(corpus, std::bind_front(&LoadAssembler::Take, &again));
  // Lines that no daemon wrote may take more room as documents.
  Require(loaded.ok() || bytes[8] >= 2, "what is exported can be loaded");
}

// Any weights that are accepted must be safe to compute with.
void WeightsFile(Input input) {
  std::string bytes(input.rest());
  blend::ParseWeights(bytes).IgnoreError();
  if (bytes.size() < 16) return;
  bytes.resize(blend::SerializeWeights({}).size());
  const uint32_t checksum = XXH32(&bytes[16], bytes.size() - 16, 0);
  std::memcpy(&bytes[12], &checksum, sizeof(checksum));
  const auto weights = blend::ParseWeights(bytes);
  if (!weights.ok()) return;
  const auto coordinator =
      Coordinator::Create(MakeCpuBackend(*weights), {.index_threads = 1}).value();
  const std::vector<Token> tokens = {1, 2, 3, 1, 2, 4, 1, 2, 3, 1, 5, 1, 2};
  StepOutput output;
  Require(
      coordinator->Step(StepBuilder().Open({.tokens = tokens}).Draft(0, {3}).Build("fuzz"), output)
              .ok() &&
          output.tokens.size() == 3,
      "they draft");
}

void MaskJob(Input input) {
  MatrixView logits = MatrixView::Dense(nullptr, static_cast<Dtype>(input.Mostly(5)),
                                        input.Mostly(6), input.Mostly(100));
  logits.row_stride = int64_t{input.Mostly(200)} * input.Mostly(3);
  logits.column_stride = int64_t{input.Mostly(3)} * input.Mostly(3);
  const int32_t words = 1 + input.Below(5);
  std::vector<int32_t> masks(words * input.Below(6));
  std::vector<int32_t> mask_of_row(input.Below(6));
  std::vector<int32_t> d2t(input.Below(2) * input.Below(100));
  for (auto* values : {&masks, &mask_of_row, &d2t}) {
    for (int32_t& value : *values) value = input.Mostly(8);
  }
  const auto extent = ExtentOf(logits, "logits");
  if (!extent.ok() || extent->end - extent->begin > 1 << 20) return;
  // Exactly the bytes that the view claims, so that the sanitizer sees any access past them.
  std::vector<std::byte> memory(extent->end - extent->begin);
  logits.data = memory.data() - extent->begin;
  mask::Job job = {
      .logits = logits,
      .masks = MatrixView::Dense(masks.data(), Dtype::kInt32, std::ssize(masks) / words, words),
      .vocab_size = input.Mostly(130)};
  static const auto backend = MakeCpuBackend();
  static Masking masking(*backend);
  if (job.SetArrays(mask_of_row, d2t).ok()) masking.Apply(job).IgnoreError();
}

void NpyFile(Input input) {
  const auto npy = ctl::ReadNpy(AsFile(input.rest()));
  Require(!npy.ok() || npy->matrix.view().bytes() < std::ssize(input.rest()),
          "a matrix is no larger than its file");
}

void TokenFiles(Input input) {
  const std::string path = AsFile(input.rest());
  const auto check = [](const trace::Tokens& tokens) {
    Require(CheckTokens(tokens, kMaxVocabSize, "").ok(), "only token ids are read");
    return absl::OkStatus();
  };
  if (const auto tokens = trace::ReadTokensFile(path); tokens.ok()) {
    check(*tokens).IgnoreError();
  }
  trace::ReadTrace(path).IgnoreError();
  trace::ForEachDocument(path, check).IgnoreError();
}

void Settings(Input input) {
  const std::string text(input.rest());
  const auto credentials = service::Credentials::Parse(text);
  Require(!credentials.ok() || credentials->required(), "a file of credentials turns them on");
  const auto address = transport::Address::Parse(text);
  Require(!address.ok() || !address->is_local() || !text.starts_with("0.0.0.0"),
          "every interface is not loopback");
}

}  // namespace draftd::fuzz
