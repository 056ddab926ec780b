"""What a user should be told about a finished run."""

from collections import Counter

import xarray as xr

from gpubench.model.status import Status
from gpubench.results.schema import REASON_SUFFIX

NOT_FAILURES = (Status.OK.value, Status.PENDING.value)
MESSAGE_LENGTH = 600


def findings(ds: xr.Dataset) -> list[str]:
    statuses = set(ds["status"].values.ravel().tolist())
    found = []
    if Status.OK.value not in statuses and Status.PENDING.value not in statuses:
        found.append(f"No point is ok. {commonest_failure(ds)}")
    for name in map(str, ds.data_vars):
        if name.endswith(REASON_SUFFIX):
            reasons = "; ".join(sorted(set(ds[name].values.ravel().tolist()) - {""}))
            found.append(f"{name.removesuffix(REASON_SUFFIX)} is missing where {reasons}.")
    return found


def commonest_failure(ds: xr.Dataset) -> str:
    outcomes = zip(ds["status"].values.ravel(), ds["message"].values.ravel(), strict=True)
    failures = [(status, message) for status, message in outcomes if status not in NOT_FAILURES]
    if not failures:
        return "Nothing has been measured."
    # Points that a constraint ruled out are seldom the reason that the rest failed.
    attempted = [each for each in failures if each[0] != Status.INVALID.value] or failures
    status, count = Counter(status for status, _ in attempted).most_common(1)[0]
    message = Counter(m for s, m in attempted if s == status).most_common(1)[0][0]
    return f"{count} of {ds['status'].size} are {status}: {message[:MESSAGE_LENGTH]}"
