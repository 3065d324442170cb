// The parts of draftd._native, and what they share. _native.pyi lists the bindings with their
// types.
#pragma once

#include <string>
#include <vector>

#include "client/core/client.h"
#include "client/python/native/interpreter.h"

namespace draftd::python {

namespace core = client::core;

void BindAddresses(nb::module_& module);
void BindDrafter(nb::module_& module);
void BindLengths(nb::module_& module);
void BindMasks(nb::module_& module);
void BindRelay(nb::module_& module);

using Ids = Borrowed<const uint64_t>;
using Int32s = Borrowed<const int32_t>;

inline std::string StringOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <typename T>
std::vector<T> CopyOf(nb::handle array) {
  const Borrowed<const T> values(array);
  return {(*values).begin(), (*values).end()};
}

inline void Require(bool holds, const char* otherwise) {
  if (!holds) throw nb::value_error(otherwise);
}

// An open goes either straight to a Drafter or through its Relay, so it is made as a job.
inline auto OpenJob(int64_t id, const nb::bytes& settings, nb::handle tokens,
                    int32_t output_length) {
  return [id, settings = StringOf(settings), tokens = CopyOf<int32_t>(tokens), output_length](
             core::Client& client) { client.requests().Open(id, settings, tokens, output_length); };
}

}  // namespace draftd::python
