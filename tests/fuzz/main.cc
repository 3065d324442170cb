// DRAFTD_FUZZ_TARGET names the target. scripts/fuzz runs them.
#include <google/protobuf/stubs/logging.h>

#include <map>
#include <string>

#include "server/grammar/compiler_main.h"
#include "tests/fuzz/targets.h"

// A step may name a grammar.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** argv) {
  draftd::grammar::RunIfCompilerProcess(**argv);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = draftd::fuzz;
  static const google::protobuf::LogSilencer silencer;
  static const auto target =
      std::map<std::string, void (*)(fuzz::Input)>{
          {"steps", fuzz::Steps},         {"mask", fuzz::MaskJob}, {"corpus", fuzz::CorpusFile},
          {"weights", fuzz::WeightsFile}, {"npy", fuzz::NpyFile},  {"tokens", fuzz::TokenFiles},
          {"settings", fuzz::Settings},   {"lane", fuzz::Lane}}
          .at(std::getenv("DRAFTD_FUZZ_TARGET"));
  target(fuzz::Input({reinterpret_cast<const char*>(data), size}));
  return 0;
}
