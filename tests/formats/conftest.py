import csv
import io
import re

import pytest

import gpubench as gb


@pytest.fixture
def load_text(tmp_path):
    def load(text, name="results.txt", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return gb.load(tmp_path / name, **options)

    return load


@pytest.fixture
def resaved():
    """A table as a German spreadsheet saves it, with a title and empty rows."""

    def resave(text, separator=","):
        rows = [["Results of Monday"], [], *csv.reader(text.splitlines(), delimiter=separator), []]
        width, out = max(map(len, rows)), io.StringIO()
        for row in rows:
            cells = [c.replace(".", ",") if re.fullmatch(r"\d+\.\d+%?", c) else c for c in row]
            csv.writer(out, delimiter=";").writerow(cells + [""] * (width - len(cells)))
        return "\ufeff" + out.getvalue()

    return resave
