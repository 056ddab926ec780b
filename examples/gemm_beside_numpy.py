"""The bundled gemm beside numpy.matmul, on the same matrices and against the same reference."""

import sys

import numpy as np

import gpubench as gb


def compare(sizes=(64, 128, 256, 512, 1024), protocol=None):
    versions = {"gemm": "gemm", "numpy.matmul": gb.Function(np.matmul)}
    return gb.run(versions, {"n": list(sizes)}, device="cpu", protocol=protocol)


if __name__ == "__main__":
    figure = compare().gb.plot.scaling(y="flops")
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "gemm_beside_numpy.png")
