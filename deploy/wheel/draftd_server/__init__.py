"""The programs draftd and draftctl. scripts/package puts them in this package's bin folder."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def program(name: str) -> Path:
    return Path(__file__).parent / "bin" / name


def _become(name: str) -> NoReturn:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program(name), [name, *sys.argv[1:]])


def draftd() -> NoReturn:
    _become("draftd")


def draftctl() -> NoReturn:
    _become("draftctl")
