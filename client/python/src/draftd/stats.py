"""What a Drafter counts."""

from dataclasses import dataclass


@dataclass
class Stats:
    """Totals since the Drafter was made."""

    steps: int = 0
    timeouts: int = 0  # Steps that waited for their drafts in vain.
    skipped: int = 0  # Steps that did not wait, because the daemon was behind or gone.
    faults: int = 0  # Broken streams, failed attempts to connect, and refused steps.
    row_errors: int = 0
    reopens: int = 0
    drafted_tokens: int = 0
    # Taken from the appends: all but the last token that follows a draft came from that draft.
    accepted_tokens: int = 0
    late_drafts: int = 0  # Drafts that came after their step had gone on without them.
