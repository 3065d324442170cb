"""The client of draftd, a drafting daemon for speculative decoding."""

from draftd.connection import Connection, Corpus, Credentials, DraftdError
from draftd.drafter import Drafter, PendingDrafts
from draftd.drafts import Drafts, Source
from draftd.grammar import Grammar, Vocabulary
from draftd.masker import Masked, Masker
from draftd.options import Options, Recovery, fingerprint
from draftd.positions import Positions
from draftd.stats import Stats

__version__ = "0.2.0"
__all__ = [
    "Connection",
    "Corpus",
    "Credentials",
    "DraftdError",
    "Drafter",
    "Drafts",
    "Grammar",
    "Masked",
    "Masker",
    "Options",
    "PendingDrafts",
    "Positions",
    "Recovery",
    "Source",
    "Stats",
    "Vocabulary",
    "fingerprint",
]
