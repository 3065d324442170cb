// The tests' own program is their grammar compiler too.
#include <gmock/gmock.h>

#include "server/grammar/compiler_main.h"

int main(int argc, char** argv) {
  draftd::grammar::RunIfCompilerProcess(argv[0]);
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
