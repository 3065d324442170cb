// What the extension needs of the interpreter, beyond nanobind.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <span>

// Python 3.10 has the same buffer protocol, but only 3.11 lists it in the stable ABI. nanobind's
// arrays would not need it, but they allocate for each array of each step.
#if defined(Py_LIMITED_API) && Py_LIMITED_API < 0x030b0000
#pragma push_macro("Py_LIMITED_API")
#undef Py_LIMITED_API
#undef Py_BUFFER_H
#include <pybuffer.h>
#pragma pop_macro("Py_LIMITED_API")
#endif

namespace draftd::python {

namespace nb = nanobind;

// Returns what `work` returns, and lets other Python threads run meanwhile.
template <typename Work>
auto WithoutInterpreter(Work work) {
  const auto take_back = [](PyThreadState* state) {
    try {
      PyEval_RestoreThread(state);
    } catch (...) {
      // An interpreter that is exiting ends its daemon threads here, by unwinding their stacks.
      // That would abort the process in nanobind's frames, so this thread waits for the exit.
      while (true) pause();
    }
  };
  const std::unique_ptr<PyThreadState, decltype(take_back)> released(PyEval_SaveThread(),
                                                                     take_back);
  return work();
}

// Borrows the memory of a contiguous array of T. None is an empty one.
template <typename T>
class Borrowed {
 public:
  explicit Borrowed(nb::handle array, int flags = PyBUF_SIMPLE) {
    if (array.is_none()) return;
    if (PyObject_GetBuffer(array.ptr(), &buffer_, flags) != 0) throw nb::python_error();
  }
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;
  ~Borrowed() { PyBuffer_Release(&buffer_); }

  std::span<T> operator*() const { return {static_cast<T*>(buffer_.buf), buffer_.len / sizeof(T)}; }

 private:
  Py_buffer buffer_ = {};
};

template <typename Values>
nb::bytes BytesOf(const Values& values) {
  return nb::bytes(values.data(), values.size() * sizeof(*values.data()));
}

}  // namespace draftd::python
