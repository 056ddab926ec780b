// One tile of a product of row-major matrices, for a GPU. `packed.cl` is its twin for a CPU.
//
// A group owns TILE_M x TILE_N sums and walks along k in slices of DEPTH. Each item keeps WORK_M x
// WORK_N of them in registers, so that up to nine instructions in ten are multiply-adds. Loads run
// ahead: while a slice is multiplied the next travels through registers into the other half of
// `staged`, and while one depth is multiplied the next is read from local memory.
//
// ALIGNED   Rows start on 16 bytes, 4 divides n and DEPTH divides k, so floats move four at a time.
// SUBTRACT  Store `minuend` less the product.
//
// Past the last row or column, the last is read again, and those sums are not stored.

#define GROUP (TILE_M / WORK_M * (TILE_N / WORK_N))
#define DEPTH 8
// A warp is LANES_M x LANES_N items, whose runs of four rows or columns interleave.
#define LANES_M (WORK_N > WORK_M ? 8 : 4)
#define LANES_N (32 / LANES_M)
#define WARPS_N (TILE_N / WORK_N / LANES_N)
// The slice of a is staged transposed. The padding spreads those stores over the memory banks.
#define PITCH (TILE_M + 4)
#define HALF (DEPTH * (PITCH + TILE_N))
#define STAGED_FLOATS (2 * HALF)
// Each item carries this many runs of four floats in a slice.
#define RUNS_A (TILE_M * DEPTH / 4 / GROUP)
#define RUNS_B (TILE_N * DEPTH / 4 / GROUP)
#define INLINED static inline __attribute__((always_inline))

typedef struct { float4 a[RUNS_A], b[RUNS_B]; } Share;
typedef struct { float a[WORK_M], b[WORK_N]; } Operands;

// Four floats, of which only the first `count` need exist.
INLINED float4 load_run(__global const float *from, int count) {
#if ALIGNED
    return *(__global const float4 *)from;
#else
    return (float4)(count > 0 ? from[0] : 0.0f, count > 1 ? from[1] : 0.0f,
                    count > 2 ? from[2] : 0.0f, count > 3 ? from[3] : 0.0f);
#endif
}

INLINED void store_run(float4 run, __global float *to, int count) {
#if ALIGNED
    *(__global float4 *)to = run;
#else
    to[0] = run.x;
    if (count > 1) to[1] = run.y;
    if (count > 2) to[2] = run.z;
    if (count > 3) to[3] = run.w;
#endif
}

// This item's share of the slice that starts `rest` before the end of k. The pointers move on.
INLINED void fetch(Share *share, __global const float **a, __global const float **b, int pitch_b,
                   int rest, int columns, uint item) {
#pragma unroll
    for (int i = 0; i < RUNS_A; i++) {
        share->a[i] = load_run(a[i], rest - (int)(item % 2 * 4));
        a[i] += DEPTH;
    }
#pragma unroll
    for (int i = 0; i < RUNS_B; i++) {
        int depth = item / (TILE_N / 4) + i * (DEPTH / RUNS_B);
        share->b[i] = load_run(*b, depth < rest ? columns : 0);
        *b += (long)pitch_b * (DEPTH / RUNS_B);
    }
}

INLINED void stage(__local float *slice, const Share *share, uint item) {
#pragma unroll
    for (int i = 0; i < RUNS_A; i++) {
        __local float *to = slice + item % 2 * 4 * PITCH + item / 2 + i * (GROUP / 2);
        to[0] = share->a[i].x;
        to[PITCH] = share->a[i].y;
        to[2 * PITCH] = share->a[i].z;
        to[3 * PITCH] = share->a[i].w;
    }
#pragma unroll
    for (int i = 0; i < RUNS_B; i++)
        ((__local float4 *)(slice + DEPTH * PITCH))[item + i * GROUP] = share->b[i];
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINED void read_run(float *to, __local const float *from) {
    float4 run = *(__local const float4 *)from;
    to[0] = run.x, to[1] = run.y, to[2] = run.z, to[3] = run.w;
}

INLINED void read_operands(Operands *to, __local const float *slice, int depth, int y, int x) {
#pragma unroll
    for (int i = 0; i < WORK_M; i += 4)
        read_run(to->a + i, slice + depth * PITCH + y + i * LANES_M);
#pragma unroll
    for (int j = 0; j < WORK_N; j += 4)
        read_run(to->b + j, slice + DEPTH * PITCH + depth * TILE_N + x + j * LANES_N);
}

// Back and forth, so that each multiply-add shares an operand with the one before it.
INLINED void add_products(float sums[WORK_M][WORK_N], const Operands *of) {
#pragma unroll
    for (int i = 0; i < WORK_M; i++)
#pragma unroll
        for (int step = 0; step < WORK_N; step++) {
            int j = i % 2 ? WORK_N - 1 - step : step;
            sums[i][j] += of->a[i] * of->b[j];
        }
}

// The tile at [top, left] of a b, where a is m x k and b is k x n. c has b's pitch.
INLINED void multiply_tile(__global float *c, __global const float *minuend,
                           __global const float *a, __global const float *b, int pitch_a,
                           int pitch_b, int m, int n, int k, int top, int left,
                           __local float *staged) {
    uint item = get_local_id(0), lane = item % 32, warp = item / 32;
    // In this order, neighbouring lanes read the same words of both slices, which share a load.
    int of_four = lane % 2 + lane / 16 * 2, of_eight = lane / 2 % 8;
    int y = warp / WARPS_N * LANES_M * WORK_M + 4 * (LANES_M == 4 ? of_four : of_eight);
    int x = warp % WARPS_N * LANES_N * WORK_N + 4 * (LANES_N == 4 ? of_four : of_eight);

    __global const float *from_a[RUNS_A];
#pragma unroll
    for (int i = 0; i < RUNS_A; i++)
        from_a[i] = a + min(top + (int)item / 2 + i * (GROUP / 2), m - 1) * pitch_a + item % 2 * 4;
    int fetched = min(left + (int)(item % (TILE_N / 4)) * 4, (n - 1) & ~3);
    __global const float *from_b = b + (long)(item / (TILE_N / 4)) * pitch_b + fetched;

    float sums[WORK_M][WORK_N];
#pragma unroll
    for (int i = 0; i < WORK_M; i++)
#pragma unroll
        for (int j = 0; j < WORK_N; j++) sums[i][j] = 0.0f;

    Share share;
    Operands even, odd;
    int now = 0;
    fetch(&share, from_a, &from_b, pitch_b, k, n - fetched, item);
    stage(staged, &share, item);
    read_operands(&even, staged, 0, y, x);
#pragma unroll 1
    for (int rest = k - DEPTH; rest > -DEPTH; rest -= DEPTH) {
        if (rest > 0) fetch(&share, from_a, &from_b, pitch_b, rest, n - fetched, item);
#pragma unroll
        for (int depth = 1; depth < DEPTH - 1; depth += 2) {
            read_operands(&odd, staged + now, depth, y, x);
            add_products(sums, &even);
            read_operands(&even, staged + now, depth + 1, y, x);
            add_products(sums, &odd);
        }
        read_operands(&odd, staged + now, DEPTH - 1, y, x);
        add_products(sums, &even);
        now = HALF - now;
        stage(staged + now, &share, item);
        read_operands(&even, staged + now, 0, y, x);
        add_products(sums, &odd);
    }

#pragma unroll
    for (int i = 0; i < WORK_M; i += 4) {
        int first_row = top + y + i * LANES_M;
#if SUBTRACT
        // Several loads go ahead of the stores, which the compiler may not move them past.
        float4 before[4][WORK_N / 4];
#pragma unroll
        for (int down = 0; down < 4; down++)
#pragma unroll
            for (int j = 0; j < WORK_N; j += 4) {
                int row = first_row + down, column = left + x + j * LANES_N;
                if (row < m && column < n)
                    before[down][j / 4] = load_run(minuend + row * pitch_b + column, n - column);
            }
#endif
#pragma unroll
        for (int down = 0; down < 4; down++)
#pragma unroll
            for (int j = 0; j < WORK_N; j += 4) {
                int row = first_row + down, column = left + x + j * LANES_N;
                const float *sum = sums[i + down] + j;
                float4 run = (float4)(sum[0], sum[1], sum[2], sum[3]);
#if SUBTRACT
                run = before[down][j / 4] - run;
#endif
                if (row < m && column < n) store_run(run, c + row * pitch_b + column, n - column);
            }
    }
}
