"""Running the code of one version of a project, in a process that holds several versions.

Two commits have modules of the same names, and name their files by the same relative paths. So each
has its own modules, search path and working folder, and a process has those of one at a time.
"""

import contextlib
import filecmp
import importlib.util
import inspect
import os
import sys
import threading
import uuid
import weakref
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gpubench.core.errors import GpubenchError
from gpubench.core.fingerprint import INSTALLED
from gpubench.core.observation import PACKAGE

# Even if they lie in the project.
NEVER_REPLACED = ("__main__", "__mp_main__", "gpubench")
CODE_SUFFIXES = (".py", ".cl", ".cu", ".h", ".cuh", ".hpp", ".c", ".cpp")

_lock = threading.RLock()
_by_token: "weakref.WeakValueDictionary[str, Checkout]" = weakref.WeakValueDictionary()


class _Process(NamedTuple):
    """What a process had before it entered a checkout."""

    checkout: "Checkout"
    modules: dict[str, ModuleType]
    path: list[str]
    cwd: Path
    environment: dict[str, str]
    dont_write_bytecode: bool


_before: _Process | None = None


class Checkout:
    """One version of a project: its files, and the modules that were imported from them.

    tree, root: the top of the user's working tree, and of this version. They may be one folder.
    commit, dirty: what a copy holds.
    path, cwd: its `sys.path` and its working folder.
    variables: what it adds to the environment: the user's paths into `tree`, led to `root`.
    own_variables: those of them that its own code has set.
    """

    def __init__(self, tree: Path, root: Path, commit: str = "", dirty: bool = False) -> None:
        self.tree, self.root, self.commit, self.dirty = tree, root, commit, dirty
        self.token = uuid.uuid4().hex
        self._modules: dict[str, ModuleType] = {}
        self._libraries = library_folders()
        self._foreign: set[str] = set()  # the libraries' modules, of which there are thousands
        self._packages = {
            marker.parent.name: str(marker.parents[1])
            for pattern in ("*/__init__.py", "src/*/__init__.py")
            for marker in root.glob(pattern)
            if self.is_copy and marker.parent.name not in sys.stdlib_module_names
        }
        self.cwd = self.counterpart(Path.cwd())
        self.path = self._search_path()
        self.variables = self._mapped_variables() if self.is_copy else {}
        self.own_variables: dict[str, str] = {}
        _by_token[self.token] = self

    @property
    def is_copy(self) -> bool:
        return self.root != self.tree

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_this_process, (vars(self) | {"_modules": {}, "_foreign": set()},)

    # Paths

    def _is_in(self, top: Path, path: str) -> bool:
        path += os.sep
        is_library = path.startswith(self._libraries)
        return not is_library and path.startswith(str(top).rstrip(os.sep) + os.sep)

    def counterpart(self, path: Path) -> Path:
        """Where this version has a file of the user's tree. Any other path stays as it is."""
        real = os.path.realpath(path)
        is_the_users = self._is_in(self.tree, real) and not self._is_in(self.root, real)
        return self.root / Path(real).relative_to(self.tree) if is_the_users else path

    def _mapped(self, entry: str) -> str:
        return str(self.counterpart(Path(entry))) if Path(entry).is_absolute() else entry

    def _search_path(self) -> list[str]:
        """A copy's packages come before an installed one, which all versions would share."""
        path = [self._mapped(entry) for entry in map(os.fspath, sys.path)]
        first = dict.fromkeys(self._packages.values())
        return [*first, *path, str(self.root), str(self.root / "src")]

    def _mapped_variables(self) -> dict[str, str]:
        """For programs. A Python program must not find the user's tree by an editable install."""
        found = {}
        for name, value in os.environ.items():
            pairs = ((entry, self._mapped(entry)) for entry in value.split(os.pathsep))
            entries = [
                new if os.path.lexists(new) else old for old, new in pairs if os.sep in value
            ]
            if entries and os.pathsep.join(entries) != value:
                found[name] = os.pathsep.join(entries)
        own = [entry for entry in self.path[:-2] if self._is_in(self.root, entry)]
        given = map(self._mapped, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
        if searched := dict.fromkeys([*given, *own]):
            found["PYTHONPATH"] = os.pathsep.join(searched)
        return found

    # Modules

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        """As an import finder: what any other finds in the user's tree comes from this version."""
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (
            each.find_spec(name, path, target) for each in finders if hasattr(each, "find_spec")
        )
        if (spec := next(filter(None, found), None)) is None:
            return spec
        folders = list(spec.submodule_search_locations or ())
        mapped = [self._mapped(folder) for folder in folders]
        if not (spec.has_location and spec.origin):
            if mapped != folders:  # otherwise a namespace package goes on following `sys.path`
                spec.submodule_search_locations = mapped
            return spec
        if (origin := self._mapped(spec.origin)) == spec.origin:
            return spec
        if not Path(origin).exists():
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return importlib.util.spec_from_file_location(
            name, origin, submodule_search_locations=mapped or None
        )

    def _take_modules(self) -> dict[str, ModuleType]:
        """Remove the project's modules, of any version, from `sys.modules`, and return them."""
        names = []
        for name in sys.modules.keys() - self._foreign:
            attributes = getattr(sys.modules.get(name), "__dict__", {})
            places, package = _places_of(attributes), name.partition(".")[0]
            if package in NEVER_REPLACED:
                self._foreign.add(name)
            elif package in self._packages or any(
                self._is_in(top, place) for top in (self.tree, self.root) for place in places
            ):
                names.append(name)
            elif all(place.startswith(self._libraries) for place in places):
                self._foreign.add(name)
        return {name: sys.modules.pop(name) for name in names}

    def _enter(self, *, with_variables: bool) -> _Process:
        before = _Process(
            self,
            self._take_modules(),
            sys.path[:],
            Path.cwd(),
            dict(os.environ) if with_variables else {},
            sys.dont_write_bytecode,
        )
        sys.modules.update(self._modules)
        sys.path[:] = self.path
        sys.meta_path[:0] = [self] * self.is_copy
        sys.dont_write_bytecode = sys.dont_write_bytecode or not self.is_copy
        os.environ.update(self.variables if with_variables else {})
        _change_folder(self.cwd)
        return before

    def _leave(self, before: _Process) -> None:
        """What its code has changed meanwhile is kept for the next time."""
        self._modules, self.path, self.cwd = self._take_modules(), sys.path[:], Path.cwd()
        sys.modules.update(before.modules)
        sys.path[:] = before.path
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        sys.dont_write_bytecode = before.dont_write_bytecode
        if before.environment:
            expected = before.environment | self.variables
            self.own_variables |= {n: v for n, v in os.environ.items() if expected.get(n) != v}
            self.variables |= self.own_variables
            for name in self.variables.keys() - before.environment.keys():
                os.environ.pop(name, None)
            os.environ.update(before.environment.items() - os.environ.items())
        _change_folder(before.cwd)

    def refuse_other_version(self, path: str) -> None:
        """Raise for a file of the user's tree that is not as this version has it."""
        theirs = Path(os.path.realpath(path))
        if (own := self.counterpart(theirs)) == theirs or not theirs.is_file():
            return
        is_same = filecmp.cmp(own, theirs) if own.is_file() else theirs.suffix not in CODE_SUFFIXES
        # A warning or a traceback quotes the script that called us.
        if not is_same and all(each.filename != path for each in inspect.stack(0)):
            raise GpubenchError(
                f"It reads {theirs} from the working tree, and its own version of that differs. "
                "Name the file relative to __file__, or give it to every commit with --share."
            )


def library_folders() -> tuple[str, ...]:
    """Where installed packages are, each with a closing slash. They may lie inside a project."""
    targets = (entry for entry in sys.path if entry and any(Path(entry).glob("*.dist-info")))
    folders = (*INSTALLED, PACKAGE, *targets)
    spellings = (spell(each) for each in folders for spell in (os.path.abspath, os.path.realpath))
    return tuple(dict.fromkeys(f"{each}{os.sep}" for each in spellings))


def _places_of(attributes: dict[str, Any]) -> list[str]:
    """A module's file, or the folders of a namespace package."""
    with contextlib.suppress(Exception):  # some modules make up any attribute
        file = attributes.get("__file__")
        return list(map(os.fspath, [file] if file else attributes.get("__path__", ())))
    return []


def _change_folder(folder: Path) -> None:
    os.chdir(folder)
    # Python remembers where a relative entry of `sys.path` led.
    for entry in [each for each in sys.path_importer_cache if not os.path.isabs(each)]:  # noqa: PTH117
        del sys.path_importer_cache[entry]


def _in_this_process(attributes: dict[str, Any]) -> Checkout:
    """Workloads of one checkout share its modules, in a worker too."""
    if (checkout := _by_token.get(attributes["token"])) is None:
        checkout = _by_token[attributes["token"]] = object.__new__(Checkout)
        vars(checkout).update(attributes)
    return checkout


def current() -> Checkout | None:
    return _before.checkout if _before else None


def switch_to(checkout: Checkout | None, *, with_variables: bool = False) -> None:
    """Run this version's code from now on, or with None the process's own again.

    A worker is started with the variables that it needs, so it leaves them as they are.
    """
    global _before
    with _lock:
        if checkout is current():
            return
        before, _before = _before, None
        if before:
            before.checkout._leave(before)
        if checkout:
            _before = checkout._enter(with_variables=with_variables)


class _Watch(threading.local):
    """The copy whose code this thread runs, while the files that it opens are checked."""

    checkout: Checkout | None = None


_watch = _Watch()
_is_watching = False


@contextlib.contextmanager
def using(checkout: Checkout | None) -> Iterator[None]:
    """Run this version's code for a while, in one thread at a time. None changes nothing."""
    global _is_watching
    if checkout is None:
        yield
        return
    with _lock:
        if checkout is current():
            yield
            return
        if checkout.is_copy and not _is_watching:
            _is_watching = True
            sys.addaudithook(_check_opened_file)
        previous, watched = current(), _watch.checkout
        switch_to(checkout, with_variables=True)
        _watch.checkout = checkout if checkout.is_copy else None
        try:
            yield
        finally:
            _watch.checkout = watched
            switch_to(previous, with_variables=True)


def _check_opened_file(event: str, arguments: tuple[Any, ...]) -> None:
    """An absolute path would give every commit the same kernel, and so the same time."""
    if event != "open" or (checkout := _watch.checkout) is None or isinstance(arguments[0], int):
        return
    _watch.checkout = None  # the check opens files too
    try:
        checkout.refuse_other_version(os.fsdecode(arguments[0]))
    finally:
        _watch.checkout = checkout
