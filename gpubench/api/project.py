"""Workloads named as FILE.py:NAME, from the user's working tree or from any of its commits."""

import contextlib
import copy
import functools
import importlib
import importlib.util
import io
import itertools
import os
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from gpubench.applications.catalogue import find_applications
from gpubench.core import git
from gpubench.core.checkout import Checkout, library_folders, switch_to, using
from gpubench.core.errors import GpubenchError, PointError, Status, unknown
from gpubench.core.fingerprint import HASHED_BYTES, fingerprint
from gpubench.core.protocol import Protocol
from gpubench.engine.locks import TemporaryFolder
from gpubench.engine.pool import START_DEADLINE, Worker
from gpubench.measure.link import Phase
from gpubench.workloads.application import Application, Runnable, as_workload
from gpubench.workloads.base import Workload

WORKING_TREE = "working-tree"


class Name(NamedTuple):
    """FILE.py:NAME. `file` is absolute, and `text` is as the user wrote it."""

    file: Path
    attribute: str
    text: str

    @classmethod
    def read(cls, text: Any) -> "Name":
        file, _, attribute = text.rpartition(":") if isinstance(text, str) else ("", "", "")
        if not file.endswith(".py") or not attribute:
            raise GpubenchError(
                f"{text!r} names no workload in a file. Write FILE.py:NAME, as in bench.py:saxpy, "
                "where NAME is a variable of that file."
            )
        return cls(Path(os.path.realpath(Path(file).expanduser())), attribute, text)


def names_a_file(text: str) -> bool:
    """Whether a word of the command line is meant as FILE.py:NAME. No application's name is."""
    return ":" in text or text.endswith(".py")


class Unloadable(GpubenchError):
    """One version lacks the workload, or fails to import. `status` is what its points get."""

    def __init__(self, message: str, status: Status = Status.BUILD_FAILED) -> None:
        super().__init__(message)
        self.status = status


def load(names: Iterable[Name]) -> tuple[list[Any], list[Checkout]]:
    """What each name stands for in the user's own tree, and a checkout for each folder."""
    checkouts: dict[Path, Checkout] = {}
    found = []
    for name in names:
        if not name.file.is_file():
            raise GpubenchError(f"There is no file {name.file}. Check the path.")
        if (folder := name.file.parent) not in checkouts:
            tree = git.repository_of(folder) or _package_of(name.file)[0]
            checkouts[folder] = Checkout(tree, tree)
        found.append(_loaded(checkouts[folder], name))
    return found, list(checkouts.values())


@contextlib.contextmanager
def staying_in(checkout: Checkout | None) -> Iterator[None]:
    """For a whole command: every function of the user's then runs as it would in its script."""
    switch_to(checkout, with_variables=True)
    try:
        yield
    finally:
        switch_to(None)


def _loaded(checkout: Checkout, name: Name) -> Any:
    """A workload, or a list or a dict of them, that runs in the checkout."""
    file = checkout.counterpart(name.file)
    # Standard output is for results, and the command line's arguments are not the file's.
    with using(checkout), contextlib.redirect_stdout(sys.stderr), _arguments([str(file)]):
        try:
            module = _imported(file)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise Unloadable(_failure(error, file, checkout)) from error
        if not hasattr(module, name.attribute):
            offered = [n for n, each in vars(module).items() if isinstance(each, Runnable)]
            error_text = str(unknown(f"workload in {file.name}", name.attribute, offered))
            raise Unloadable(error_text.removesuffix(" Leave it out."), Status.INVALID)
        return _attached(getattr(module, name.attribute), checkout, file)


@contextlib.contextmanager
def _arguments(argv: list[str]) -> Iterator[None]:
    before, sys.argv = sys.argv, argv
    try:
        yield
    finally:
        sys.argv = before


def _package_of(file: Path) -> tuple[Path, list[str]]:
    """The folder that a file is imported from, and the packages between."""
    packages = list(itertools.takewhile(lambda p: (p / "__init__.py").is_file(), file.parents))
    return file.parents[len(packages)], [folder.name for folder in reversed(packages)]


def _imported(file: Path) -> ModuleType:
    """As a script finds its neighbours, but not as `__main__`; in a package, as a part of that."""
    top, packages = _package_of(file)
    sys.path[:0] = [str(each) for each in dict.fromkeys([top, file.parent])]
    importlib.invalidate_caches()
    if packages and all(map(str.isidentifier, [*packages, file.stem])):
        sys.path.append(sys.path.pop(1))  # a package's modules must not hide those of libraries
        return importlib.import_module(".".join([*packages, file.stem]).removesuffix(".__init__"))
    name = file.stem.replace(".", "_")
    while (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(file):
            return known
        name += "_"
    spec = importlib.util.spec_from_file_location(
        name, file, loader=SourceFileLoader(name, str(file))
    )
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _failure(error: BaseException, file: Path, checkout: Checkout) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(checkout.root)]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    cause = str(error) if isinstance(error, GpubenchError) else f"{type(error).__name__}: {error}"
    is_missing = checkout.is_copy and isinstance(error, ImportError | FileNotFoundError)
    hint = " If git does not hold that, give it to every commit with --share." * is_missing
    return f"Importing {file.name} failed{place}: {cause.rstrip('.')}.{hint}"


def _attached(what: Any, checkout: Checkout, file: Path) -> Any:
    def attach(each: Any) -> Workload:
        if isinstance(each, str):
            each = find_applications(each)[0]
        is_class = isinstance(each, type) and issubclass(each, Application)
        workload = copy.copy(as_workload(each() if is_class else each))
        workload.assign(checkout=checkout, defined_in=file)
        return workload

    if isinstance(what, Mapping) and what:  # a version may come with parameters of its own
        return {
            label: (attach(each[0]), *each[1:]) if isinstance(each, tuple) else attach(each)
            for label, each in what.items()
        }
    return list(map(attach, what)) if isinstance(what, list | tuple) and what else attach(what)


class Versions:
    """Copies of the repository that holds some workloads. They end with the `with` block.

    share: files and folders that every copy takes from the working tree.
    store: a journal. It knows files by their paths, so the copies then have the same each time.
    """

    def __init__(self, file: Path, share: Iterable[Any], store: Any, protocol: Protocol) -> None:
        if (repository := git.repository_of(file.parent)) is None:
            raise GpubenchError(f"{file} is in no git repository, so it has no commits to measure.")
        self.repository = repository
        listed = [share] if isinstance(share, str | os.PathLike) else share
        self._shared = [self._shared_path(each) for each in listed]
        self._store, self._timeout = store, protocol.build_timeout
        self._checkouts: dict[str, Checkout] = {}
        self._trial: Worker | None = None

    def _shared_path(self, given: Any) -> Path:
        path = Path(given).expanduser().absolute()
        path = Path(os.path.normpath(path.parent.resolve() / path.name))
        if not path.exists() or self.repository not in path.parents:
            raise GpubenchError(
                f"Cannot share {given}: it is no file or folder within {self.repository}. Check "
                "the path."
            )
        return path

    def share_inputs(self, inputs: Mapping[str, Any] | None) -> dict[str, Any] | None:
        """The inputs with absolute paths. Every commit gets the same, so that times compare."""
        found = dict(inputs or {})
        for name, each in found.items():
            if isinstance(each, str | os.PathLike) and Path(each).expanduser().exists():
                found[name] = path = Path(each).expanduser().resolve()
                self._shared += [path] * (self.repository in path.parents)
        return found or None

    def __enter__(self) -> Self:
        journal = self._store and os.path.realpath(Path(self._store).expanduser())
        name = journal and fingerprint((os.getuid(), str(self.repository), journal))[:16]
        try:
            self._folder = TemporaryFolder("commits", name or "")
        except FileExistsError as error:
            raise GpubenchError(
                f"Another run is using the journal {self._store}: wait for that one, or use "
                "another file."
            ) from error
        return self

    def __exit__(self, *_: Any) -> None:
        self.rest()
        self._folder.close()

    def rest(self) -> None:
        """End the process that tries imports, before anything is timed."""
        if self._trial:
            self._trial.close()

    def load(self, name: Name, commit: git.Commit | None) -> Any:
        """What the name stands for at a commit, or with None in a copy of the working tree."""
        if git.repository_of(name.file.parent) != self.repository:
            raise GpubenchError(
                f"{name.text} is not in {self.repository}. Give it a run of its own."
            )
        checkout = self._checkout(commit)
        if not checkout.counterpart(name.file).is_file():
            file = name.text.rpartition(":")[0]
            advice = f"To measure its code with the file as it is now, add --share {file}."
            advice = advice if name.file.is_file() else "Check the path."
            raise Unloadable(f"It has no {file}. {advice}", Status.INVALID)
        self._try_elsewhere(checkout, name)
        return _loaded(checkout, name)

    def _try_elsewhere(self, checkout: Checkout, name: Name) -> None:
        """An import that crashes or never ends must cost only its commit."""
        if self._trial is None or not self._trial.alive:
            self._trial = Worker()
        deadlines = START_DEADLINE | {Phase.BUILD: self._timeout}
        try:
            attempt = functools.partial(_try_loading, checkout, name)
            self._trial.call("attempt", attempt, deadlines=deadlines)
        except PointError as error:
            raise Unloadable(f"Importing {name.file.name} failed. {error}", error.status) from error

    def _checkout(self, commit: git.Commit | None) -> Checkout:
        key = commit.hash if commit else WORKING_TREE
        if key in self._checkouts:
            return self._checkouts[key]
        # Paths of one length, since even the size of the environment can move a time.
        root = self._folder.path / key[: len(WORKING_TREE)] / self.repository.name
        try:
            if commit:
                git.export(self.repository, commit.hash, root)
                state = commit.hash, False
            else:
                state = git.state(self.repository)
                libraries = library_folders()
                files = git.working_files(self.repository)
                self._copy((each for each in files if not str(each).startswith(libraries)), root)
            self._copy(itertools.chain(*map(_files_in, self._shared)), root)
            checkout = Checkout(self.repository, root, *state)
            checkout.cwd.mkdir(parents=True, exist_ok=True)
        except (GpubenchError, OSError) as error:
            raise Unloadable(f"It cannot be checked out. {error}") from error
        return self._checkouts.setdefault(key, checkout)

    def _copy(self, files: Iterable[Path], root: Path) -> None:
        """From the working tree. Large files are taken for data, and only linked."""
        root.mkdir(parents=True, exist_ok=True)
        for file in files:
            target = root / file.relative_to(self.repository)
            if not target.parent.resolve().is_relative_to(root):
                continue  # under a link, through which the original would be replaced
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            if file.lstat().st_size > HASHED_BYTES:
                target.symlink_to(file)
            else:
                shutil.copy2(file, target, follow_symlinks=False)


def _files_in(path: Path) -> list[Path]:
    if path.is_symlink() or not path.is_dir():
        return [path]
    found = (each for each in path.rglob("*") if "__pycache__" not in each.parts)
    return [each for each in found if each.is_symlink() or each.is_file()]


def _try_loading(checkout: Checkout, name: Name) -> None:
    """In a worker. An ordinary error is left for the user's process to meet and report."""
    with contextlib.suppress(GpubenchError), contextlib.redirect_stderr(io.StringIO()):
        _loaded(checkout, name)
