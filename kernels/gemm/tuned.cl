// c = a b for row-major matrices of any size: a is m x k, b is k x n. Each group takes one tile of
// c, in the way of staged.cl or packed.cl, whichever comes before this file.

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void gemm(__global float *restrict c, __global const float *restrict a,
          __global const float *restrict b, int m, int n, int k) {
    __local float staged[STAGED_FLOATS] __attribute__((aligned(64)));
    uint tile = get_group_id(0), across = (n + TILE_N - 1) / TILE_N;
    int top = tile / across * TILE_M, left = tile % across * TILE_N;
    multiply_tile(c, 0, a, b, k, n, m, n, k, top, left, staged);
}
