"""Reads back what a daemon's corpus holds."""

import numpy as np
from conftest import eventually

from draftd import Connection, _wire


def take_published(daemon, name, tenant=""):
    """Once every request has ended: all its passages, each with its context. It is then dropped."""
    eventually(lambda: daemon.requests() == 0)
    connection = Connection(daemon.address)
    if name not in [corpus.name for corpus in connection.corpora(tenant)]:
        return []
    asked = _wire.message("ExportRequest")(name=name, tenant=tenant).SerializeToString()
    with connection.channel() as channel:
        replies = list(channel.unary_stream("/draftd.v1.Corpora/Export")(asked, 60))
    connection.drop_corpus(name, tenant)
    return [
        np.frombuffer(document.context + document.tokens, np.int32).tolist()
        for reply in replies
        for document in _wire.message("LoadRequest").FromString(reply).documents
    ]
