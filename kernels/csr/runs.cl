// y = A x for a CPU: a work-item takes a run of whole rows, with about STEPS rows and entries in all.
//
// Four sums a row keep the additions from waiting for each other.

// The first row that has at least `steps` rows and entries before it.
int row_after(uint steps, __global const int *offsets, int rows) {
    int low = 0, high = rows;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if ((uint)middle + offsets[middle] < steps) low = middle + 1;
        else high = middle;
    }
    return low;
}

__kernel void multiply_runs(__global const int *restrict offsets,
                            __global const uint *restrict columns,
                            __global const float *restrict values, __global const float *restrict x,
                            __global float *restrict y, int rows) {
    uint run = get_global_id(0);
    int end_row = row_after((run + 1) * STEPS, offsets, rows);
    for (int row = row_after(run * STEPS, offsets, rows); row < end_row; row++) {
        size_t entry = offsets[row], end = offsets[row + 1];
        float4 sums = 0.0f;
        for (; entry + 4 <= end; entry += 4) {
            __global const uint *at = columns + entry;
            sums += vload4(0, values + entry) * (float4)(x[at[0]], x[at[1]], x[at[2]], x[at[3]]);
        }
        float sum = (sums.x + sums.z) + (sums.y + sums.w);
        for (; entry < end; entry++) sum += values[entry] * x[columns[entry]];
        y[row] = sum;
    }
}
