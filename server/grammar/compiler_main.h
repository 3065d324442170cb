// The inside of the compiler process, which runs callers' grammars through xgrammar.
#pragma once

namespace draftd::grammar {

// If this process was started as the compiler, serves its daemon and exits. A program that compiles
// grammars must call it first in main.
void RunIfCompilerProcess(const char* program_name);

}  // namespace draftd::grammar
