#include <nanobind/stl/string.h>

#include "base/cores.h"
#include "base/private_socket.h"
#include "client/python/native/bindings.h"

namespace draftd::python {

void BindAddresses(nb::module_& module) {
  module.def("default_address", &DefaultAddress);
  module.def("new_temporary_address", &NewTemporaryAddress);
  module.def("why_not_to_call", &WhyNotToCall);
  module.def("usable_cores", &UsableCores);
}

}  // namespace draftd::python
