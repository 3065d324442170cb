"""Which releases of the engines the adapters were tested with, and whether another will do."""

import importlib.metadata
import inspect
import pkgutil
from collections.abc import Mapping

from draftd._log import logger

TESTED = {
    "llama-cpp-python": "0.3.38",
    "sglang": "1.0.1",
    "transformers": "5.25.1",
    "vllm": "0.35.0",
}

# Each is a name such as "module:Class.method", and the parameters that an adapter relies on.
Hooks = Mapping[str, str]


class HookChangedError(RuntimeError):
    """Its message is one line."""


def require_hooks(engine: str, hooks: Hooks) -> None:
    """Raises HookChangedError for the first hook that the installed engine lacks."""
    for name, parameters in hooks.items():
        try:
            hook = pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise HookChangedError(f"{_versions(engine)}, which has no {name}") from None
        for parameter in parameters.split():
            if parameter not in inspect.signature(hook).parameters:
                raise HookChangedError(f"{_versions(engine)}, whose {name} takes no {parameter}")


def warn_if_untested(engine: str) -> None:
    if _installed(engine) != TESTED[engine]:
        logger.warning("%s, which has the hooks that it needs", _versions(engine))


def _installed(engine: str) -> str:
    return importlib.metadata.version(engine).partition("+")[0]


def _versions(engine: str) -> str:
    return f"draftd was tested with {engine} {TESTED[engine]}, and this is {_installed(engine)}"
