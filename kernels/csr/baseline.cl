// y = A x for a sparse A in compressed rows: row i owns the entries from offsets[i] up to
// offsets[i + 1] of `columns` and `values`.
//
// A work-item sums one row. Neighbouring work-items therefore read a whole row apart, and a group
// takes as long as its longest row.

__kernel void multiply(__global const int *offsets, __global const int *columns,
                       __global const float *values, __global const float *x, __global float *y,
                       int rows) {
    int row = get_global_id(0);
    if (row >= rows) return;
    int end = offsets[row + 1];
    float sum = 0.0f;
    for (int entry = offsets[row]; entry < end; entry++) sum += values[entry] * x[columns[entry]];
    y[row] = sum;
}
