"""How well five repeats of `energy` agree, for a short, a long and an in-place solve."""

import sys

import gpubench as gb

CASES = {
    "stream, 2^23": ("stream", {"n": 1 << 23}),
    "gemm, tiled, huge": ("gemm", {"variant": "tiled", "problem_size": "huge"}),
    "lud, baseline, large": ("lud", {"variant": "baseline", "problem_size": "large"}),
}

if __name__ == "__main__":
    for device in sys.argv[1:] or ["auto"]:
        for name, (app, params) in CASES.items():
            protocol = gb.Protocol(repeats=5, budget=0.2)
            ds = gb.run(app, params, device=device, metrics=["energy"], protocol=protocol)
            energy = ds.energy.median().item()
            spread = (ds.energy.max() - ds.energy.min()).item() / energy
            print(
                f"{ds.device.item()}, {name}: {ds.time.median().item():.3g} s, {energy:.4g} J, "
                f"{ds.power.median().item():.0f} W, busy {ds.busy_share.median().item():.0%}; "
                f"highest less lowest {spread:.1%}"
            )
