#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/draftctl/npy.h"
#include "draftd/masker.h"

namespace draftd::ctl {

absl::StatusOr<Report> Mask(const GlobalFlags& global, const MaskCommand& command) {
  DRAFTD_ASSIGN_OR_RETURN(const Npy logits, ReadNpy(command.logits));
  DRAFTD_ASSIGN_OR_RETURN(const Npy masks, ReadNpy(command.bitmask));
  const client::Connection connection = Connect(global);
  // With no fallback, since the point of the command is to see what the daemon does.
  client::MaskOptions options = {.vocab_size = command.vocab_size,
                                 .mask_of_row = command.mask_of_row,
                                 .timeout = connection.timeout(),
                                 .fall_back = false};
  Npy d2t;
  if (!command.d2t.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(d2t, ReadNpy(command.d2t));
    const MatrixView& view = d2t.matrix.view();
    if (view.dtype != Dtype::kInt32) return absl::InvalidArgumentError("--d2t must be int32");
    options.d2t = {reinterpret_cast<const int32_t*>(view.data),
                   static_cast<size_t>(view.rows * view.columns)};
  }
  const MatrixView& view = logits.matrix.view();
  DRAFTD_ASSIGN_OR_RETURN(
      const client::Masked masked,
      client::Masker(connection)
          .Mask(*BorrowedTensor(view), *BorrowedTensor(masks.matrix.view()), options));
  DRAFTD_RETURN_IF_ERROR(WriteNpy(logits, command.out));
  return Report{{"rows", view.rows},
                {"columns", view.columns},
                {"dtype", NameOf(view.dtype)},
                {"empty_rows", masked.empty_rows}};
}

}  // namespace draftd::ctl
