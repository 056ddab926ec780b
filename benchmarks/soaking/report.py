"""What the soak found, a line for each promise."""

import traceback
from contextlib import contextmanager

MOST_QUOTED = 5


class Report:
    def __init__(self):
        self.violations = 0

    def note(self, text):
        print(f"       {text}", flush=True)

    def check(self, holds, promise, evidence=""):
        self.violations += not holds
        print(f"ok     {promise}" if holds else f"FAILED {promise}: {evidence}", flush=True)

    def none(self, offenders, promise):
        found = list(offenders)
        self.check(not found, promise, f"{len(found)}, such as {found[:MOST_QUOTED]}")

    @contextmanager
    def guarding(self, what):
        """An exception is a violation, and the rest still runs."""
        try:
            yield
        except Exception:
            self.check(False, what, traceback.format_exc())
