"""Digests of data and code that are equal across processes, and differ after an edit.

A pickle would not do: it names notebook cells by temporary files, and imported functions by
name alone.
"""

import contextlib
import dis
import functools
import hashlib
import os
import re
import site
import sys
import sysconfig
import types
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpubench.core import triton_objects
from gpubench.core.arrays import is_tensor, on_host
from gpubench.core.buffers import is_c_order, memory_axes
from gpubench.core.program import BUNDLED

INSTALLED = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
# These stand for gpubench itself, whichever module a public name is defined in. Results keep
# digests of `In` and `InOut` arguments as `inputs_hash`, so a change would make them all differ.
SALT = (
    "gpubench.model.arguments",
    "4c02a3d6cb62eeb4f7ffb70aab7c55a5283c7d952a1e29e306eb7d3701efdad0",
)
APPLICATIONS = "gpubench.applications."
OWN_IMPORT = re.compile(rb"^from gpubench\S* import (\([^)]*\)|.*)\n", re.MULTILINE)
# Among a program's files, a larger one is known by its size and date.
HASHED_BYTES = 16 << 20
CLASS_BOOKKEEPING = {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__"}
CLASS_BOOKKEEPING |= {"__firstlineno__", "__annotations__", "_abc_impl", "__dataclass_fields__"}
SCALARS = (type(None), bool, int, float, complex, str, range, type(Ellipsis), np.dtype)
# What is always followed in a user's module. Other objects count if some code names them, since a
# cache or a generator that nothing uses would never match.
MODULE_MEMBERS = (*SCALARS, np.ndarray, np.generic, types.FunctionType, types.ModuleType, type)


def fingerprint(value: Any, *, by_identity: Collection[int] = (), any_order: bool = False) -> str:
    """What cannot be looked into gets a digest that never matches, so nothing stale is reused.

    by_identity: the ids of parts that count as themselves, whatever they hold.
    any_order: whether arrays count by their values alone, whatever their order in memory.
    """
    digest = _Digest(by_identity, any_order)
    try:
        digest.add(value)
        digest.add_named_members()
    except Exception:
        return uuid.uuid4().hex
    return digest.state.hexdigest()


def digest_of_files(paths: Iterable[Path]) -> str:
    """Of their paths and contents. A file that cannot be read is passed over."""
    state = hashlib.sha256()
    for path in paths:
        with contextlib.suppress(OSError):
            facts = path.stat()
            state.update(repr((str(path), facts.st_size)).encode())
            is_large = facts.st_size > HASHED_BYTES
            state.update(str(facts.st_mtime_ns).encode() if is_large else path.read_bytes())
    return state.hexdigest()


class _Digest:
    def __init__(self, by_identity: Collection[int], any_order: bool) -> None:
        self.by_identity, self.any_order = by_identity, any_order
        self.state = hashlib.sha256()
        self.definitions: dict[Any, int] = {}
        self.open_objects: set[int] = set()
        self.names: set[str] = set()  # in the user's code

    def add(self, value: Any) -> None:
        self.state.update(f"<{type(value).__name__}>".encode())
        if isinstance(value, types.CodeType):
            self.names.update(value.co_names, (c for c in value.co_consts if isinstance(c, str)))
        if isinstance(value, SCALARS):
            self.state.update(repr(value).encode())
        elif id(value) in self.by_identity:
            self.add(id(value))
        elif isinstance(value, bytes | bytearray):
            self.state.update(hashlib.sha256(value).digest())
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self.add((value.dtype, value.shape))
            if not (self.any_order or value.flags.c_contiguous or is_c_order(memory_axes(value))):
                self.add(memory_axes(value))
            self.state.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif isinstance(value, types.FunctionType | types.ModuleType | type):
            self._add_definition(value)
        elif id(value) not in self.open_objects:
            self.open_objects.add(id(value))
            for part in _parts(value):
                self.add(part)
            self.open_objects.remove(id(value))
        self.state.update(b"</>")

    def add_named_members(self) -> None:
        """The other objects of the user's modules that the code names, as in `settings.OPTIONS`."""
        done: set[tuple[str, str]] = set()
        while members := {
            (module.__name__, name): member
            for module in self.definitions
            if isinstance(module, types.ModuleType) and _is_own(module)
            for name, member in sorted(vars(module).items())
            if name in self.names and (module.__name__, name) not in done
            if not name.startswith("__") and not isinstance(member, MODULE_MEMBERS)
        }:
            done |= members.keys()
            for pair in members.items():
                with contextlib.suppress(TypeError):  # a lock, say, which no worker gets either
                    self.add(pair)

    def _add_definition(self, value: Any) -> None:
        if value in self.definitions:
            self.add(self.definitions[value])
            return
        self.definitions[value] = len(self.definitions)
        for part in _definition_parts(value):
            self.add(part)


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | types.MappingProxyType):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif is_tensor(value) and (values := on_host(value)) is not value:
        yield from (values, getattr(value, "requires_grad", False))
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        yield from filter(None, [value.co_exceptiontable])
    elif isinstance(value, os.PathLike):
        yield from _file_parts(Path(value))
    elif isinstance(value, re.Pattern):
        yield from (value.pattern, value.flags)
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, functools.cached_property):
        yield value.func
    elif triton_objects.is_kernel(value):
        yield triton_objects.identity(value)
    elif hasattr(value, "__wrapped__"):
        yield value.__wrapped__
        if (module := sys.modules.get(type(value).__module__)) and _is_own(module):
            yield from (type(value), getattr(value, "__dict__", None))  # the user's own decorator
    elif isinstance(value, types.MemberDescriptorType):
        yield value.__name__
    else:
        reduced = value.__reduce_ex__(4)
        for part in [reduced] if isinstance(reduced, str) else reduced:
            yield list(part) if isinstance(part, Iterator) else part


def _file_parts(path: Path) -> Iterator[Any]:
    yield str(path)
    if path.is_file():
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def _definition_parts(value: Any) -> Iterator[Any]:
    is_module = isinstance(value, types.ModuleType)
    module = value if is_module else sys.modules.get(value.__module__ or "")
    module_name = getattr(module, "__name__", "__main__")
    file = getattr(module, "__file__", None)
    package = module_name.partition(".")[0]
    # Under `python -m pytest`, say, the file of `__main__` is not where its functions come from.
    is_installed = module_name != "__main__" and (not file or file.startswith(INSTALLED))
    if isinstance(value, types.FunctionType):
        yield [cell.cell_contents for cell in value.__closure__ or ()]
    if module_name.startswith(APPLICATIONS):
        yield from (getattr(value, "name", ""), getattr(value, "__qualname__", ""), _bundled_code())
    elif package == "gpubench":
        name = getattr(value, "__qualname__", "")
        yield from (SALT[0], "" if name.startswith("_") else name, SALT[1])
    elif is_installed:
        version = str(getattr(sys.modules.get(package), "__version__", ""))
        yield from (module_name, getattr(value, "__qualname__", ""), version)
    elif is_module:
        yield Path(file).read_bytes() if file else None
        own = sorted((k, v) for k, v in vars(value).items() if not k.startswith("__"))
        yield {name: member for name, member in own if isinstance(member, MODULE_MEMBERS)}
    elif isinstance(value, type):
        yield value.__bases__
        yield {k: v for k, v in sorted(vars(value).items()) if k not in CLASS_BOOKKEEPING}
    else:
        yield from (value.__code__, value.__defaults__, value.__kwdefaults__)
        yield {name: value.__globals__.get(name) for name in sorted(globals_of(value.__code__))}
        yield from filter(None, [vars(value)])


def _is_own(module: types.ModuleType) -> bool:
    if not (file := getattr(module, "__file__", None)):
        return module.__name__ == "__main__"
    return not file.startswith(INSTALLED) and module.__name__.partition(".")[0] != "gpubench"


def globals_of(code: types.CodeType) -> set[str]:
    """The names of the global variables that it reads."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    nested = (globals_of(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return names.union(*nested)


def is_bundled(definition: Any) -> bool:
    """Whether a class or a function belongs to one of the applications that ship with gpubench."""
    return str(getattr(definition, "__module__", "")).startswith(APPLICATIONS)


@functools.cache
def _bundled_code() -> str:
    """A digest of the applications and their defaults, less where they import gpubench from."""
    files = sorted((Path(__file__).parents[1] / "applications").rglob("*.py"))
    files += sorted((BUNDLED / "data" / "tuned").glob("*/*.json"))
    return hashlib.sha256(OWN_IMPORT.sub(b"", b"".join(map(Path.read_bytes, files)))).hexdigest()
