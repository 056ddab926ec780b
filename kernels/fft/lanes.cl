// The passes of butterflies.cl for a CPU. A work-item takes its columns eight at a time, a cache
// line of each row, and holds their real and their imaginary parts in the lanes of two vectors. So
// no butterfly mixes lanes. It transforms 16 rows at a time into a tile that fits the first cache,
// and then merges those transforms. Sizes are arguments, so that one build serves them all.

#define LANES 8
#define MOST_ROWS (POINTS * POINTS)

// exp(-2 pi i turns), for up to a sixteenth of a turn, where Taylor's series end below a rounding.
__attribute__((always_inline)) Point small_root(real turns) {
    real x = 2 * M_PI_F * turns, s = x * x;
    real cosine = 1.0f - s * (1.0f / 2 - s * (1.0f / 24 - s * (1.0f / 720 - s * (1.0f / 40320))));
    return point(cosine, x * s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040))) - x);
}

__attribute__((always_inline)) float16 interleaved(Point z) {
    return ((float16)(z.re, z.im)).s08192a3b4c5d6e7f;
}

// Finish the frequencies that are `frequency` modulo 16, in the tile.
__attribute__((always_inline)) void merge(Point *tile, int frequency, int parts, Point root) {
    Point v[POINTS];
#pragma unroll
    for (int r = 0; r < POINTS; r++)
        if (r < parts) v[r] = tile[r * POINTS + frequency];
    transform(v, parts, root);
#pragma unroll
    for (int r = 0; r < POINTS; r++)
        if (r < parts) tile[r * POINTS + frequency] = v[reversed(r, parts)];
}

// The transforms of `radix` rows. `turns` is each column's frequency so far, over its span.
__attribute__((always_inline)) void transform_rows(const Point *rows, Point *tile, int radix,
                                                   real turns) {
    int parts = radix / POINTS;
    Point root = small_root(turns * (1.0f / POINTS));
#pragma unroll 1
    for (int part = 0; part < parts; part++) {
        Point v[POINTS];
#pragma unroll
        for (int r = 0; r < POINTS; r++) v[r] = rows[r * parts + part];
        transform(v, POINTS, root);
#pragma unroll
        for (int r = 0; r < POINTS; r++) tile[part * POINTS + r] = v[reversed(r, POINTS)];
    }
#pragma unroll 1
    for (int frequency = 0; frequency < POINTS && parts > 1; frequency++) {
        root = small_root((turns + (float)(frequency % parts)) * (1.0f / radix));
        root = turned(root, frequency / parts);
        if (parts == 2) merge(tile, frequency, 2, root);
        if (parts == 4) merge(tile, frequency, 4, root);
        if (parts == 8) merge(tile, frequency, 8, root);
        if (parts == 16) merge(tile, frequency, 16, root);
    }
}

void store_lane(const Point *tile, int lane, int radix, __global float2 *block) {
#pragma unroll 4
    for (int row = 0; row < radix; row++) {
        const float *z = (const float *)(tile + row) + lane;
        block[row] = (float2)(z[0], z[LANES]);
    }
}

// `source` and `target` are the same buffer in all passes but the first.
__kernel void pass(__global const float16 *source, __global float16 *target, int n, int span,
                   int radix, int columns, int bits_2, int bits_3, int bits_4) {
    int is_first = span == 1, stride = (is_first ? n / radix : span) / LANES;
    int first = get_global_id(0) * columns;
    Point rows[MOST_ROWS], tile[MOST_ROWS];
    for (int column = first; column < first + columns; column += LANES) {
        int k = column & (span - 1), start = (is_first ? column : (column - k) * radix + k) / LANES;
#pragma unroll 1
        for (int row = 0; row < radix; row++) {
            float16 z = source[start + row * stride];
            rows[row] = point(z.even, z.odd);
        }
        int8 frequencies = (k + (int8)(0, 1, 2, 3, 4, 5, 6, 7)) & (span - 1);
        transform_rows(rows, tile, radix, convert_float8(frequencies) * (1.0f / span));
        if (is_first) {
#pragma unroll 1
            for (int lane = 0; lane < LANES; lane++) {
                int block = block_of(column + lane, bits_2, bits_3, bits_4);
                store_lane(tile, lane, radix, (__global float2 *)target + block * radix);
            }
        } else {
#pragma unroll 1
            for (int row = 0; row < radix; row++)
                target[start + row * stride] = interleaved(tile[row]);
        }
    }
}
