#include "client/python/native/bindings.h"

NB_MODULE(_native, module) {
  // Daemon threads still hold their mailboxes when the interpreter exits.
  nanobind::set_leak_warnings(false);
  draftd::python::BindAddresses(module);
  draftd::python::BindDrafter(module);
  draftd::python::BindLengths(module);
  draftd::python::BindMasks(module);
  draftd::python::BindRelay(module);
}
