#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "client/python/native/bindings.h"
#include "kernels/mask/rows_cpu.h"
#include "kernels/mask/rules.h"

namespace draftd::python {
namespace {

// MatrixView and mask::Job, without the parts that need DLPack and Abseil.
struct HostView {
  void* data = nullptr;
  Dtype dtype = Dtype::kInt32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

struct HostJob {
  HostView logits;
  HostView masks;
  int64_t vocab_size = 0;
  const int32_t* mask_of_row = nullptr;
  const int32_t* d2t = nullptr;
  void* const* logit_rows = nullptr;
  const void* const* mask_rows = nullptr;
  uint8_t* has_allowed = nullptr;
};

// The name of the elements' type, the rows and the columns, and their strides in elements.
using Layout = std::tuple<std::string, int64_t, int64_t, int64_t, int64_t>;

HostView ViewOf(const Layout& layout) {
  const auto& [type, rows, columns, row_stride, column_stride] = layout;
  for (const Dtype dtype : {Dtype::kFloat32, Dtype::kFloat16, Dtype::kBfloat16, Dtype::kInt32}) {
    if (NameOf(dtype) == type) return {nullptr, dtype, rows, columns, row_stride, column_stride};
  }
  throw nb::value_error(("cannot mask a tensor of " + type).c_str());
}

void RaiseIf(const Flaw& flaw) { Require(flaw.empty(), flaw.c_str()); }

// A checked job. It knows only the layout of the logits, which may be on a GPU. It has no masks if
// the daemon is to make them.
class BoundMaskJob {
 public:
  BoundMaskJob(const Layout& logits, const std::optional<Layout>& masks, nb::handle words,
               int64_t vocab_size, nb::handle mask_of_row, nb::handle d2t)
      : words_(words),
        mask_of_row_(mask_of_row),
        d2t_(d2t),
        job_{ViewOf(logits), {}, vocab_size, (*mask_of_row_).data(), (*d2t_).data()} {
    RaiseIf(mask::FlawInArrays(job_, std::ssize(*mask_of_row_), std::ssize(*d2t_)));
    RaiseIf(mask::FlawInLogits(job_));
    if (!masks) return;
    job_.masks = ViewOf(*masks);
    RaiseIf(mask::FlawInShapes(job_));
    RaiseIf(mask::FlawInMaskOfRow(job_));
    PointAt(*words_, job_.masks);
  }

  // The masks that those rows use, end to end, and a mask_of_row that goes with them.
  std::pair<nb::bytes, nb::bytes> UsedMasks(int64_t first, int64_t count) const {
    Require(first >= 0 && count >= 0 && count <= job_.logits.rows - first, "no such rows");
    Require(job_.masks.data != nullptr, "the job has no masks");
    const mask::UsedMasks used(job_.mask_of_row, first, count);
    std::vector<int32_t> words;
    words.reserve(used.indices.size() * job_.masks.columns);
    for (const int32_t index : used.indices) {
      const auto row = (*words_).subspan(index * job_.masks.columns, job_.masks.columns);
      words.insert(words.end(), row.begin(), row.end());
    }
    return {BytesOf(words), BytesOf(used.mask_of_row)};
  }

  // Masks a dense, aligned array of the logits' shape. Returns the job's has_allowed.
  nb::bytes Apply(nb::handle logits) const {
    Require(job_.masks.data != nullptr, "the job has no masks");
    const Borrowed<std::byte> bytes(logits, PyBUF_WRITABLE);
    std::vector<uint8_t> has_allowed(job_.logits.rows);
    HostJob job = job_;
    job.has_allowed = has_allowed.data();
    PointAt(*bytes, job.logits);
    WithoutInterpreter([&job] { mask::MaskRows(job); });
    return BytesOf(has_allowed);
  }

 private:
  template <typename T>
  static void PointAt(std::span<T> dense, HostView& view) {
    Require(std::cmp_equal(dense.size_bytes(), view.rows * view.columns * SizeOf(view.dtype)),
            "the array does not have the job's shape");
    void* const data = const_cast<std::remove_const_t<T>*>(dense.data());
    view = {data, view.dtype, view.rows, view.columns, view.columns, 1};
  }

  const Int32s words_;
  const Int32s mask_of_row_;
  const Int32s d2t_;
  HostJob job_;
};

}  // namespace

void BindMasks(nb::module_& module) {
  nb::class_<BoundMaskJob>(module, "MaskJob")
      .def(nb::init<const Layout&, const std::optional<Layout>&, nb::handle, int64_t, nb::handle,
                    nb::handle>(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg().none())
      .def("used_masks", &BoundMaskJob::UsedMasks)
      .def("apply", &BoundMaskJob::Apply);
}

}  // namespace draftd::python
