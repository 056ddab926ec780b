"""Kernels that repeat one instruction, whose rates are ceilings in limits.py. Each is verified.

Their operands are random, since a card that multiplies zeros draws less power and runs faster.
"""

import numpy as np

import gpubench as gb

ITEMS, GROUP = 1 << 20, 256
MIN_PLUS_CHAINS, MIN_PLUS_STEPS, MIN_PLUS_PATTERNS = 16, 4096, 64
MIN_PLUS = """
__kernel void min_plus(__global int *ends, __global const int *starts, int edge, int n) {
    int i = get_global_id(0), path[CHAINS];
    for (int c = 0; c < CHAINS; c++) path[c] = starts[i % PATTERNS * CHAINS + c];
#pragma unroll 16
    for (int step = 0; step < STEPS; step++)
        for (int c = 0; c < CHAINS; c++)
            path[c] = min(path[c], path[(c + CHAINS / 2 + 1) % CHAINS] + edge);
    int sum = 0;
    for (int c = 0; c < CHAINS; c++) sum += path[c];
    if (i < n) ends[i] = sum;
}
"""

# With more steps, a sum of 32 products of bytes could overflow.
PRODUCT_STEPS, PRODUCT_DEPTH = 1024, 32
# A lane's words of `a` and its sums are laid out as mma and wgmma have them. `b` is by columns.
PRODUCTS = """
extern "C" __global__ void __launch_bounds__(GROUP) products(int *c, const int *a, const int *b) {
    int row = threadIdx.x / 32 * 16 % ROWS + threadIdx.x % 32 / 4, part = threadIdx.x % 4;
    int w[4], d[COLUMNS / 2] = {};
    for (int i = 0; i < 4; i++) w[i] = a[(row + i % 2 * 8) * 8 + i / 2 * 4 + part];
    multiply(d, w, b);
    int sum = 0;
    for (int i = 0; i < COLUMNS / 2; i++) sum ^= d[i];
    c[blockIdx.x * GROUP + threadIdx.x] = sum;
}
"""
MMA = """
__device__ __forceinline__ void multiply(int *d, const int *w, const int *b) {
    int v[COLUMNS / 4];
    for (int i = 0; i < COLUMNS / 4; i++)
        v[i] = b[(i / 2 * 8 + threadIdx.x % 32 / 4) * 8 + i % 2 * 4 + threadIdx.x % 4];
#pragma unroll 4
    for (int step = 0; step < STEPS; step++)
        for (int j = 0; j < COLUMNS / 8; j++)
            asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                : "+r"(d[4 * j]), "+r"(d[4 * j + 1]), "+r"(d[4 * j + 2]), "+r"(d[4 * j + 3])
                : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(v[2 * j]), "r"(v[2 * j + 1]));
}
"""
WGMMA = """
__device__ __forceinline__ void multiply(int *d, const int *w, const int *b) {
    __shared__ __align__(128) int4 staged[2][COLUMNS];  // by halves of the depth
    for (int i = threadIdx.x; i < 2 * COLUMNS; i += GROUP)
        staged[i % 2][i / 2] = ((const int4 *)b)[i];
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    // In 16 bytes: the step to the next 8 columns, that to the other half, and the start.
    unsigned long v = 8UL << 32 | COLUMNS << 16 | (__cvta_generic_to_shared(staged) & 0x3FFFF) / 16;
    asm volatile("wgmma.fence.sync.aligned;" : SUMS :: "memory");
#pragma unroll 16
    for (int step = 0; step < STEPS; step++)
        asm volatile("{ .reg .pred adds; setp.eq.b32 adds, 0, 0; "
            "wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8 "
            "{" NUMBERED_SUMS "}, {%128, %129, %130, %131}, %132, adds; }"
            : SUMS : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "l"(v) : "memory");
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS :: "memory");
}
"""


def min_plus(items=ITEMS):
    """`min(a, b + c)` in registers. A negative edge keeps the paths changing to the last step."""
    starts = np.random.default_rng(0).integers(0, 1000, (MIN_PLUS_PATTERNS, MIN_PLUS_CHAINS), "i4")

    def reference(starts, edge, n):
        path = starts.T.copy()
        for _ in range(MIN_PLUS_STEPS):
            for c, row in enumerate(path):
                np.minimum(row, path[(c + len(path) // 2 + 1) % len(path)] + edge, out=row)
        return [np.resize(path.sum(0, np.int32), n)]

    return gb.Kernel(
        MIN_PLUS,
        name="min_plus",
        args=[gb.Out(np.empty(items, np.int32)), gb.In(starts), np.int32(-1), np.int32(items)],
        global_size=items,
        local_size=GROUP,
        defines={"CHAINS": MIN_PLUS_CHAINS, "STEPS": MIN_PLUS_STEPS, "PATTERNS": MIN_PLUS_PATTERNS},
        reference=reference,
        operations=items * MIN_PLUS_CHAINS * MIN_PLUS_STEPS,
    )


def mma():
    return _int8_products(MMA, 16, 64)


def wgmma():
    sums = {
        "SUMS": ", ".join(f'"+r"(d[{i}])' for i in range(128)),
        "NUMBERED_SUMS": '"{}"'.format(", ".join(f"%{i}" for i in range(128))),
    }
    return _int8_products(WGMMA, 64, 256, sums, ["--gpu-architecture=sm_90a"])


def _int8_products(multiply, rows, columns, defines=(), options=()):
    """Each 16 rows are a warp's. A lane gives the exclusive or of its sums."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (n, PRODUCT_DEPTH), np.int8) for n in (rows, columns))

    def reference(a, b):
        product = PRODUCT_STEPS * (a.astype(np.int32) @ b.T.astype(np.int32))
        by_lane = product.reshape(rows // 16, 2, 8, columns // 8, 4, 2)
        return [np.resize(np.bitwise_xor.reduce(by_lane, axis=(1, 3, 5)), ITEMS)]

    return gb.Kernel(
        multiply + PRODUCTS,
        name="products",
        language="cuda",
        args=[gb.Out(np.empty(ITEMS, np.int32)), gb.In(a), gb.In(b)],
        global_size=ITEMS,
        local_size=GROUP,
        defines=dict(defines, GROUP=GROUP, ROWS=rows, COLUMNS=columns, STEPS=PRODUCT_STEPS),
        options=options,
        reference=reference,
        operations=ITEMS // 32 * PRODUCT_STEPS * 2 * 16 * columns * PRODUCT_DEPTH,
    )
