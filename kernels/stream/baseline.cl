// A work-item for each element.

__kernel void stream(__global float *restrict z, __global const float *restrict x,
                     __global const float *restrict y, float scalar, int n) {
    int i = get_global_id(0);
    if (i < n) z[i] = RESULT(x[i], y[i], scalar);
}
