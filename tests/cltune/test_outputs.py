import pytest

from gpubench.cltune.outputs import decimals


@pytest.mark.parametrize(
    ("milliseconds", "count", "text"),
    [(102.34, 1, "102.3"), (0.006, 2, "0.01"), (0.0042, 2, "0.0042"), (0.0123, 1, "0.012")],
)
def test_a_short_time_never_reads_as_zero(milliseconds, count, text):
    assert decimals(milliseconds, count) == text
