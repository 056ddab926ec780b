"""A compute-bound application on one core and on two, with the CPU time that it took."""
# ruff: noqa: T201

import gpubench as gb


def measure(n=13, **options):
    options = {"protocol": gb.Protocol(pin=True), **options}
    params = {"n": n, "threads": [1, 2]}
    return gb.run("nqueens", params, device="cpu", metrics=["time", "cpu_time"], **options)


if __name__ == "__main__":
    ds = measure()
    rows = ds.gb.table(["time", "cpu_time"])[["threads", "status", "time", "cpu_time"]]
    print(rows.assign(cores_used=rows.cpu_time / rows.time).to_string(index=False))
