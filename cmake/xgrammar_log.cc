// The two functions through which xgrammar reports. Its warnings can hold tokens, and are dropped.
#include <support/logging.h>

#include <stdexcept>

namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*lineno*/, const std::string& message) {
  throw LogFatalError("", 0, message);
}

void LogMessageImpl(const std::string& /*file*/, int /*lineno*/, int /*level*/,
                    const std::string& /*message*/) {}

}  // namespace xgrammar
