"""Changes an installed engine as a new release might, one name of an adapter's table at a time."""

import contextlib
import enum
import functools
import inspect
import pkgutil
from unittest import mock

import pytest

from draftd.engines.common.boundary import Feature, Features


def every_change(table):
    """Parametrizes a test by `use` and `change`, which is a context manager."""
    cases = []
    for use in table.uses:
        for name, parameters in use.each():
            label = f"{use.owner.rpartition('.')[2]}.{name}"
            if not name.startswith("__"):  # Every class has those.
                cases.append(pytest.param(use, without(use.owner, name), id=f"no-{label}"))
            if len(parameters or ()) > 1:
                change = reordered(use.owner, name, *parameters[-2:])
                cases.append(pytest.param(use, change, id=f"reordered-{label}"))
    return pytest.mark.parametrize(("use", "change"), cases)


def check_change(table, use, change, caplog):
    """What needs the name is off, with one line that names it, and nothing else is."""
    features = Features(Feature)
    with change as name:
        features.check(table)
    (line,) = [message for message in caplog.messages if message.startswith("draftd: ")]
    assert name in line
    off = set(Feature) - features.on
    sharing = (other for other in table.uses if name in f"{other.owner} {other.members}")
    most = set().union(*(other.features for other in sharing))
    assert use.features <= off <= (set(Feature) if Feature.DRAFTS in most else most)


@contextlib.contextmanager
def without(owner, name):
    """It is renamed in the owner and its bases: as an attribute, a field, and in methods."""
    owner = pkgutil.resolve_name(owner)
    if isinstance(getattr(owner, name, None), enum.Enum):
        pytest.skip("an enumeration cannot be changed")
    with pytest.MonkeyPatch.context() as patch:
        for base in getattr(owner, "__mro__", [owner, None])[:-1]:
            if name in vars(base):
                patch.setattr(base, f"{name}_", vars(base)[name], raising=False)
                patch.delattr(base, name)
            if name in vars(base).get("__annotations__", ()):
                patch.delitem(base.__annotations__, name)
            if isinstance(base, type):
                for method in filter(inspect.isfunction, list(vars(base).values())):
                    method = inspect.unwrap(method)
                    names = [each + "_" * (each == name) for each in method.__code__.co_names]
                    patch.setattr(method, "__code__", method.__code__.replace(co_names=(*names,)))
        yield name


@contextlib.contextmanager
def reordered(owner, name, first, second):
    owner = pkgutil.resolve_name(owner)
    signature = inspect.signature(getattr(owner, name))
    swap = {first: second, second: first}
    parameters = [
        each.replace(name=swap.get(key, key)) for key, each in signature.parameters.items()
    ]

    @functools.wraps(getattr(owner, name))
    def changed():
        pass

    changed.__signature__ = signature.replace(parameters=parameters)
    with mock.patch.object(owner, name, changed):
        yield name
