"""The client of draftd, a drafting daemon for speculative decoding."""

from draftd.connection import Connection, Corpus, Credentials, DraftdError
from draftd.drafter import Drafter, PendingDrafts
from draftd.drafts import Drafts, Source
from draftd.masker import Masked, Masker
from draftd.options import Options, Recovery, fingerprint
from draftd.stats import Stats

__all__ = [
    "Connection",
    "Corpus",
    "Credentials",
    "DraftdError",
    "Drafter",
    "Drafts",
    "Masked",
    "Masker",
    "Options",
    "PendingDrafts",
    "Recovery",
    "Source",
    "Stats",
    "fingerprint",
]
