// c = a b for row-major matrices: a is m x k, b is k x n. A work-item for each element of c.
// Neighbouring work-items share a row of a and read neighbouring columns of b.

__kernel void gemm(__global float *restrict c, __global const float *restrict a,
                   __global const float *restrict b, int m, int n, int k) {
    int column = get_global_id(0), row = get_global_id(1);
    if (row >= m || column >= n) return;
    float sum = 0.0f;
    for (int i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
    c[row * n + column] = sum;
}
