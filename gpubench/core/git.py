"""Reading a git repository: its state, its commits and their files. Nothing here writes to it."""

import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpubench.core.errors import GpubenchError

# A hook that runs gpubench gets these, and they would point every call at one repository.
LOCATING = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|PREFIX|COMMON_DIR)")
# Each of these would write to .git, start a program, or leave out files.
SETTINGS = {
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "core.hooksPath": os.devnull,
    "log.showSignature": "false",
    "submodule.recurse": "false",
}
# In a commit's subject, these would steer a terminal.
CONTROL = re.compile(r"[\x01-\x09\x0b-\x1f\x7f-\x9f]")
SUBMODULE_MODE = "160000"
SHORT = 8
FETCH_MORE = (
    "This clone is shallow: run `git fetch --unshallow`, or in GitHub Actions check out with "
    "`fetch-depth: 0`."
)


class Commit(NamedTuple):
    """`parent` is the first parent's hash, or empty. `date` is in ISO 8601."""

    hash: str
    parent: str
    date: str
    subject: str

    @property
    def short(self) -> str:
        return self.hash[:SHORT]


def _git(folder: Path, *arguments: str | Path, index: Path | None = None) -> str:
    variables = {name: v for name, v in os.environ.items() if not LOCATING.fullmatch(name)}
    variables |= {"GIT_INDEX_FILE": str(index)} if index else {}
    settings = (word for pair in SETTINGS.items() for word in ("-c", "=".join(pair)))
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *settings, "-C", str(folder)]
    try:
        done = subprocess.run(
            [*command, *arguments], stdin=subprocess.DEVNULL, capture_output=True, env=variables
        )
    except OSError as error:
        raise GpubenchError(f"Cannot start git: {error.strerror}. Install it.") from error
    if done.returncode:
        raise GpubenchError(
            f"In {folder}, git says: {done.stderr.decode(errors='replace').strip()}"
        )
    return os.fsdecode(done.stdout)


def _entries(text: str) -> list[str]:
    return text.split("\0")[:-1]


def repository_of(path: Path) -> Path | None:
    """The top of the working tree that holds a file or a folder, given by its real path."""
    return next((each for each in (path, *path.parents) if os.path.lexists(each / ".git")), None)


def state(repository: Path, files: Sequence[Path] = ()) -> tuple[str, bool]:
    """The commit that is checked out, if any, and whether the tree is dirty.

    It is dirty if a tracked file differs from the commit, or if one of `files` is yet to be added.
    Other untracked files, such as results, do not count.
    """
    options = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "-uno")
    lines = _entries(_git(repository, "status", *options))
    commit = lines[0].removeprefix("# branch.oid ")
    if commit == "(initial)":
        return "", True
    if any(not line.startswith("#") for line in lines):
        return commit, True
    listing = ("ls-files", "--others", "--exclude-standard", "--")
    return commit, bool(files and _git(repository, *listing, *files))


def is_shallow(repository: Path) -> bool:
    return _git(repository, "rev-parse", "--is-shallow-repository").strip() == "true"


def _log(repository: Path, revisions: str, *options: str) -> list[Commit]:
    form = ("--no-notes", "--encoding=UTF-8", "-z", "--format=%H%n%P%n%cI%n%s")
    try:
        text = _git(repository, "log", *options, *form, "--end-of-options", revisions, "--")
    except GpubenchError as error:
        advice = "Check its spelling, and fetch it if it is on a remote: origin/main, say."
        raise GpubenchError(
            f"{repository} has no revision {revisions.removesuffix('^{commit}')!r}. "
            f"{FETCH_MORE if is_shallow(repository) else advice}"
        ) from error
    valid = CONTROL.sub(" ", os.fsencode(text).decode(errors="replace"))
    fields = (entry.split("\n", 3) for entry in _entries(valid))
    return [Commit(own, parents.partition(" ")[0], *rest) for own, parents, *rest in fields]


def commit_named(repository: Path, name: str) -> Commit:
    """The commit that a branch, a tag or any other revision stands for."""
    if ".." in name or not (found := _log(repository, f"{name}^{{commit}}", "--no-walk")):
        raise GpubenchError(f"{name!r} is not one commit. Name a branch, a tag or a hash.")
    return found[0]


def commits_in(repository: Path, revisions: str) -> list[Commit]:
    """The commits of a range such as `v1.0..HEAD`, oldest first. A merged branch counts as one."""
    found = _log(repository, revisions, "--first-parent", "--reverse")
    if not found:
        raise GpubenchError(
            f"The range {revisions!r} holds no commit. Put the older end first, as in v1.0..HEAD."
        )
    if any(later.parent != earlier.hash for earlier, later in itertools.pairwise(found)):
        raise GpubenchError(
            f"The commits of {revisions!r} are not one line of history. Give a range with two "
            "dots, as in v1.0..HEAD."
        )
    return found


def oldest_first(repository: Path, commits: Sequence[Commit]) -> list[Commit]:
    """By the number of their ancestors, since dates can be equal or out of order."""
    return sorted(commits, key=lambda c: int(_git(repository, "rev-list", "--count", c.hash, "--")))


def export(repository: Path, commit: str, target: Path) -> None:
    """Write a commit's files to a new folder, with those of the submodules that were fetched."""
    store = _git(repository, "rev-parse", "--absolute-git-dir").removesuffix("\n")
    _export(Path(store), repository, commit, target)


def _export(store: Path, tree: Path, commit: str, target: Path) -> None:
    """An index of its own does it: `git worktree` would leave a note in .git after a kill."""
    target.mkdir(parents=True, exist_ok=True)
    place = (f"--git-dir={store}", f"--work-tree={target}", "-c", "core.sparseCheckout=false")
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        index = Path(folder, "index")
        _git(target, *place, "read-tree", commit, index=index)
        _git(target, *place, "checkout-index", "--all", index=index)
        listed = _entries(_git(target, *place, "ls-files", "-z", "--stage", index=index))
    for facts, _, name in (entry.partition("\t") for entry in listed):
        mode, pinned, _ = facts.split()
        stores = (tree / name / ".git", store / "modules" / name) if mode == SUBMODULE_MODE else ()
        for found in [each for each in stores if each.exists()][:1]:
            try:
                _export(found, tree / name, pinned, target / name)
            except GpubenchError as error:
                raise GpubenchError(
                    f"The submodule {name} lacks commit {pinned[:SHORT]}. Run `git fetch` in it."
                ) from error


def working_files(repository: Path) -> Iterator[Path]:
    """The files of the working tree that git does not ignore, those of submodules included."""
    listed = _git(repository, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for path in (repository / name for name in dict.fromkeys(_entries(listed))):
        if path.is_symlink() or path.is_file():
            yield path
        elif (path / ".git").exists():
            yield from working_files(path)
