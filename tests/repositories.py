"""Git repositories for tests."""

import hashlib
import os
import subprocess
import textwrap
from pathlib import Path

SETTINGS = ["user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"]
SETTINGS += ["commit.gpgsign=false", "init.defaultBranch=main"]


class Repository:
    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / ".git").exists():
            self.git("init")

    def git(self, *arguments):
        options = [word for each in SETTINGS for word in ("-c", each)]
        variables = {n: v for n, v in os.environ.items() if not n.startswith("GIT_")}
        command = ["git", *options, "-C", self.path, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """None deletes a file."""
        for name, text in files.items():
            (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if text is None else path.write_text(textwrap.dedent(text))

    def commit(self, files=None, subject="Change something"):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--allow-empty-message", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def contents(self):
        """Of every file and folder, those in .git too."""
        return {
            path: path.is_file() and hashlib.sha256(path.read_bytes()).digest()
            for path in self.path.rglob("*")
        }
