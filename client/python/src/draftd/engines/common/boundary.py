"""The boundary to an engine: the private names that an adapter relies on, and the features that
turn off without them. docs/design/engine-releases.md says how to keep a table up to date."""

import contextlib
import dis
import enum
import functools
import importlib.metadata
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from draftd._log import logger


class Feature(enum.Enum):
    """Something that an engine can do without. The value is what the log calls it."""

    DRAFTS = "drafts"  # All the others need it.
    LENGTHS = "lengths by cost"
    UNEVEN = "uneven lengths"
    SEEDS = "seeds that give their usual text"
    TREES = "trees"
    GRAMMAR_TREES = "trees for structured output"
    FORECASTS = "forecasts"
    FEWER_MASKS = "masks only for verified tokens"
    HEAD = "drafts beside a head"
    NODES = "common settings for all nodes"
    GRAMMARS = "drafts that follow grammars"
    PREDICTIONS = "hints from predictions"
    PUBLISHING = "additions to corpora"
    SCHEMAS = "masks for draftd_schema"


@dataclass(frozen=True)
class Use:
    """Some members of a module or a class, which `owner` names as "module" or "module:Class".

    `members` lists them with spaces between. A function has its leading parameters in brackets, in
    their order and without `self`: "size reset() add(key value)". It may have more, with defaults.
    """

    features: set[Feature]  # That need them.
    why: str
    owner: str
    members: str

    def each(self) -> Iterator[tuple[str, list[str] | None]]:
        for match in re.finditer(r"(\w+)(?:\(([^)]*)\))?", self.members):
            yield match[1], None if match[2] is None else match[2].split()

    def fault(self) -> str | None:
        """How the installed engine differs, if it does."""
        try:
            owner = pkgutil.resolve_name(self.owner)
        except Exception as error:
            return f"has no {self.owner} ({type(error).__name__})"
        for name, parameters in self.each():
            if not _has(owner, name):
                return f"has no {self.owner}.{name}"
            if parameters is not None and not _takes(getattr(owner, name, None), parameters):
                return f"has other parameters in {self.owner}.{name}"
        return None


@dataclass(frozen=True)
class Table:
    package: str
    tested_with: str
    uses: list[Use]


class Features:
    """Those that are on. Whatever turns some off logs one line, unless this is `quiet`."""

    def __init__(
        self,
        wanted: Iterable[Feature],
        needs: Mapping[Feature, Feature] | None = None,
        quiet: bool = False,
    ) -> None:
        self.on, self._needs, self._quiet = set(wanted), needs or {}, quiet

    def __contains__(self, feature: Feature) -> bool:
        return feature in self.on

    def turn_off(self, features: Iterable[Feature], cause: str) -> None:
        """Also those that need them. The cause follows the word "because"."""
        lost = self.on.intersection(features)
        for feature in Feature:  # Each comes after the one that it needs.
            if feature in self.on and self._needs.get(feature) in lost:
                lost.add(feature)
        named = {Feature.DRAFTS} & lost or lost
        self.on -= self.on if Feature.DRAFTS in lost else lost
        if lost and not self._quiet:
            names = " and ".join(
                ", ".join(each.value for each in Feature if each in named).rsplit(", ", 1)
            )
            logger.warning("draftd: %s are off, because %s", names, " ".join(cause.split()))

    def check(self, table: Table) -> None:
        """Turns off those that the installed engine cannot serve."""
        faults = [(use, use.fault()) for use in table.uses if use.features & self.on]
        if causes := dict.fromkeys(fault for _, fault in faults if fault):
            engine = f"{table.package} {importlib.metadata.version(table.package)}"
            cause = f"{engine} {', and '.join(causes)}; draftd was tested with {table.tested_with}"
            self.turn_off((each for use, fault in faults if fault for each in use.features), cause)

    @contextlib.contextmanager
    def guard(self, *features: Feature) -> Iterator[None]:
        """An exception ends the block, and turns those off."""
        try:
            yield
        except Exception as error:
            self.turn_off(features, cause_of(error))


def cause_of(error: Exception) -> str:
    """Pydantic's errors go on to quote all their input."""
    return f"of this {type(error).__name__}: {str(error).partition(' [type=')[0]}"


def first_cause(obstacles: Mapping[str, object]) -> str | None:
    """Of those that are present."""
    return next((f"of {cause}" for cause, present in obstacles.items() if present), None)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replaces one of an engine's functions or properties. `around` gets the old one, and then its
    arguments. Doing the same again changes nothing."""
    member = getattr(owner, name)
    inner: Any = member.fget if isinstance(member, property) else member
    if getattr(inner, "_draftd_around", None) != around:
        outer = functools.wraps(inner)(lambda *args, **kwargs: around(inner, *args, **kwargs))
        outer._draftd_around = around  # type: ignore[attr-defined]
        setattr(owner, name, property(outer) if isinstance(member, property) else outer)


@contextlib.contextmanager
def wrapped(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """As `wrap`, until the block ends."""
    before = getattr(owner, name)
    wrap(owner, name, around)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _has(owner: Any, name: str) -> bool:
    """For a class, a field counts too, and so does an attribute that a method sets."""
    if hasattr(owner, name):
        return True
    return any(name in _attributes(base) for base in getattr(owner, "__mro__", ()))


def _attributes(kind: type) -> Iterator[str]:
    yield from inspect.get_annotations(kind)
    for method in filter(inspect.isfunction, vars(kind).values()):
        instructions = dis.get_instructions(inspect.unwrap(method))
        yield from (each.argval for each in instructions if each.opname == "STORE_ATTR")


def _takes(function: Any, names: list[str]) -> bool:
    if not callable(function):
        return False
    actual = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    leading, more = actual[: len(names)], actual[len(names) :]
    return [each.name for each in leading] == names and all(
        each.default is not each.empty for each in more
    )
