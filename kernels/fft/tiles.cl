// The passes of butterflies.cl for a GPU, where the time is that of the trips through memory.
//
// A pass transforms up to 256 points, so 2^24 take three trips. A group takes a tile of neighbouring
// columns, which makes every access a run of consecutive points. Each work-item transforms 16 points
// of a column in registers, the group exchanges them through local memory, and each work-item merges
// them with the column's others. A larger GROUP_SIZE means longer runs, but fewer groups at a time.
// BITS_1 to BITS_4 are log2 of each pass's R, or 0.

#define BITS (BITS_1 + BITS_2 + BITS_3 + BITS_4)
#define GROUPS ((1 << BITS) / (GROUP_SIZE * POINTS))
// The first pass reads across the rows of its tile, which therefore have a point of padding.
#define ROOM (GROUP_SIZE * POINTS + (1 << BITS_1))

// exp(-2 pi i k / period). The period is a power of two, so the angle is exact.
__attribute__((always_inline)) Point root_of(int k, int period) {
    float angle = (float)k * (-2.0f / period);
    return point(cospi(angle), sinpi(angle));
}

__attribute__((always_inline)) void pass(__global const float2 *source, __global float2 *target,
                                         __local float2 *tile, int group, int span, int radix) {
    const int parts = radix / POINTS, columns = GROUP_SIZE / parts, is_first = span == 1;
    const int stride = is_first ? (1 << BITS) / radix : span, pitch = columns + is_first;
    uint item = get_local_id(0), across = item % columns, part = item / columns;
    uint column = group * columns + across, k = column % span;
    uint start = is_first ? column : (column - k) * radix + k;

    Point v[POINTS];
    source += start + part * stride;
#pragma unroll
    for (int r = 0; r < POINTS; r++) {
        float2 z = source[r * parts * stride];
        v[r] = point(z.x, z.y);
    }
    transform(v, POINTS, is_first ? point(1.0f, 0.0f) : root_of(k, span * POINTS));
#pragma unroll
    for (int r = 0; r < POINTS; r++) {
        Point z = v[reversed(r, POINTS)];
        tile[(part * POINTS + r) * pitch + across] = (float2)(z.re, z.im);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

#pragma unroll
    for (int turn = 0; turn < POINTS / parts; turn++) {
        // Neighbours take what lies side by side in the target: frequencies at first, then columns.
        uint task = item + turn * GROUP_SIZE, frequency = part + turn * parts;
        if (is_first) {
            frequency = task % POINTS;
            across = task / POINTS;
            start = block_of(group * columns + across, BITS_2, BITS_3, BITS_4) * radix;
        }
#pragma unroll
        for (int r = 0; r < POINTS; r++) {
            if (r >= parts) continue;
            float2 z = tile[(r * POINTS + frequency) * pitch + across];
            v[r] = point(z.x, z.y);
        }
        transform(v, parts, root_of(k + span * frequency, span * radix));
        __global float2 *first = target + (start + frequency * span);
#pragma unroll
        for (int r = 0; r < POINTS; r++) {
            if (r >= parts) continue;
            Point z = v[reversed(r, parts)];
            first[r * POINTS * span] = (float2)(z.re, z.im);
        }
    }
}

#define GROUPED __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))

__kernel GROUPED void pass_1(__global const float2 *signal, __global float2 *spectrum) {
    __local float2 tile[ROOM];
    // Groups that write the same spans of the second pass go together, so that the last are cached.
    const uint runs = max(1, (1 << (BITS - BITS_2)) / (GROUP_SIZE * POINTS)), rows = GROUPS / runs;
    uint group = get_group_id(0) % rows * runs + get_group_id(0) / rows;
    pass(signal, spectrum, tile, group, 1, 1 << BITS_1);
}

#if BITS_2
__kernel GROUPED void pass_2(__global float2 *spectrum) {
    __local float2 tile[GROUP_SIZE * POINTS];
    pass(spectrum, spectrum, tile, GROUPS - 1 - get_group_id(0), 1 << BITS_1, 1 << BITS_2);
}
#endif

#if BITS_3
__kernel GROUPED void pass_3(__global float2 *spectrum) {
    __local float2 tile[GROUP_SIZE * POINTS];
    pass(spectrum, spectrum, tile, get_group_id(0), 1 << (BITS_1 + BITS_2), 1 << BITS_3);
}
#endif

#if BITS_4
__kernel GROUPED void pass_4(__global float2 *spectrum) {
    __local float2 tile[GROUP_SIZE * POINTS];
    pass(spectrum, spectrum, tile, get_group_id(0), 1 << (BITS - BITS_4), 1 << BITS_4);
}
#endif
