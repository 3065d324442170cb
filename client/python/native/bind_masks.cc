#include "client/python/native/bindings.h"

namespace draftd::python {

void BindMasks(nb::module_&) {}

}  // namespace draftd::python
