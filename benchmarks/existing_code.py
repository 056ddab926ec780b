"""On an NVIDIA GPU: an nvcc-built program under Nsight Compute, and gemm beside cuBLAS.

python benchmarks/existing_code.py [FOLDER]

With a folder, both Datasets and a figure are saved there.
"""

import importlib.util
import sys
import time
from pathlib import Path

import gpubench as gb

STEPS = 10

heat = gb.Command(
    ["./heat", "{side}", STEPS],
    build=["make", "ROWS={ROWS}"],
    cwd=Path(__file__).parents[1] / "examples" / "heat_cuda",
    parse={"time": r"time: (\S+) ms", "heat": r"heat: (\S+)"},
    time_unit="ms",
    reference=lambda side: {"heat": side * side // 2},
    rtol=1e-5,
)


def to_torch(a, b):
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False  # float32, as gemm computes it
    return torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()


def to_cupy(a, b):
    import cupy

    return cupy.asarray(a), cupy.asarray(b)


def product(a, b):
    return a @ b


def program_by_kernel():
    protocol = gb.Protocol(samples=2, warmup=0)  # each run spends most of a second starting CUDA
    params = {"side": 4096, "ROWS": [2, 8]}
    return gb.run(heat, params, metrics=["time", "gpu_duration"], protocol=protocol)


def gemm_beside_cublas():
    versions = {"gemm": "gemm"}
    for package, setup in (("torch", to_torch), ("cupy", to_cupy)):
        if importlib.util.find_spec(package):
            versions[f"cuBLAS, {package}"] = gb.Function(product, setup=setup)
    protocol = gb.Protocol(budget=0.2)
    return gb.run(versions, {"n": [512, 1024, 2048]}, device="cuda", protocol=protocol)


def show(ds, labels, metrics):
    rows = ds.gb.table(metrics)
    rows["timer"] = ds.timer.values.ravel()
    columns = [*labels, "device", "status", "verified", *metrics, "timer", "message"]
    print(rows[columns].to_string(index=False), flush=True)


def main(folder=None):
    started = time.perf_counter()
    program = program_by_kernel()
    show(program, ["ROWS"], ["time", "gpu_duration", "build_time"])
    print(program.kernel_gpu_duration.to_pandas())
    print(f"`time` is {STEPS} launches of spread by events; ncu saw {STEPS + 1}.")
    products = gemm_beside_cublas()
    show(products, ["variant", "n"], ["time", "wall_time", "flops"])
    print(f"{time.perf_counter() - started:.0f} s in all")
    if folder:
        gb.save(program, Path(folder, "heat.nc"))
        gb.save(products, Path(folder, "gemm_beside_cublas.nc"))
        products.gb.plot.scaling(y="flops").savefig(Path(folder, "gemm_beside_cublas.png"))


if __name__ == "__main__":
    main(*sys.argv[1:])
