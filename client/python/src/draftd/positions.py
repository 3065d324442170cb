"""The places in requests that rows of logits are for."""

from dataclasses import dataclass
from typing import Any

from draftd import _wire


@dataclass(frozen=True)
class Positions:
    """From `Drafter.positions`. A masker takes it in place of masks, and the daemon then makes them
    from the requests' grammars."""

    client_id: str
    sequence: int
    # For each row of logits: its request, that request's length, and the draft tokens after those.
    wire_ids: _wire.Int64s
    lengths: _wire.Int64s
    paths: list[list[int]]

    def __len__(self) -> int:
        return len(self.paths)

    def to_wire(self, rows: slice) -> Any:
        paths = self.paths[rows]
        return _wire.message("MaskPositions")(
            client_id=self.client_id,
            sequence=self.sequence,
            ids=self.wire_ids[rows].tobytes(),
            lengths=_wire.column(self.lengths[rows]),
            path_counts=_wire.column([len(path) for path in paths]),
            path_tokens=_wire.column([token for path in paths for token in path]),
        )
