// c = a b for row-major matrices of any size: a is m x k, b is k x n.
//
// A work-group of GROUP_N x GROUP_M items owns a TILE_M x TILE_N tile of c, and walks along k in
// slices of TILE_K.
//
// WORK_M, WORK_N  Each item keeps this many rows and columns in registers, so one value read
//                 serves several multiply-adds. Too many spill, or leave too few items running.
// VECTOR_WIDTH    An item's columns come as vectors, interleaved with its neighbours'.
// STAGE_A, _B     Copy the slice to local memory first. That costs two barriers a slice, and
//                 saves the items from each reading it through the cache.

#define TILE_M (GROUP_M * WORK_M)
#define TILE_N (GROUP_N * WORK_N)
#define GROUP_SIZE (GROUP_M * GROUP_N)
#define VECTORS (WORK_N / VECTOR_WIDTH)

// The slice of a is staged transposed, so that an item's rows lie together. PITCH_A is a little
// over TILE_M, which spreads the transposing stores over the memory banks.
void stage_a(__local float *staged, __global const float *a, int top, int slice, int m, int k) {
    int item = get_local_id(1) * GROUP_N + get_local_id(0);
    for (int cell = item; cell < TILE_M * TILE_K; cell += GROUP_SIZE) {
        int row = cell / TILE_K, depth = cell % TILE_K;
        bool inside = top + row < m && slice + depth < k;
        staged[depth * PITCH_A + row] = inside ? a[(top + row) * k + slice + depth] : 0.0f;
    }
}

void stage_b(__local floatv *staged, __global const float *b, int left, int slice, int n, int k) {
    int item = get_local_id(1) * GROUP_N + get_local_id(0);
    for (int cell = item; cell < TILE_K * GROUP_N * VECTORS; cell += GROUP_SIZE) {
        int row = slice + cell / (GROUP_N * VECTORS);
        int column = left + cell % (GROUP_N * VECTORS) * VECTOR_WIDTH;
        if (row < k) staged[cell] = load_within(b + row * n, column, n);
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP_N, GROUP_M, 1)))
void gemm(__global float *restrict c, __global const float *restrict a,
          __global const float *restrict b, int m, int n, int k) {
#if STAGE_A
    __local float staged_a[TILE_K * PITCH_A] __attribute__((aligned(16)));
#endif
#if STAGE_B
    __local floatv staged_b[TILE_K * GROUP_N * VECTORS];
#endif
    int x = get_local_id(0), y = get_local_id(1);
    int top = get_group_id(1) * TILE_M, left = get_group_id(0) * TILE_N;
    int first_row = top + y * WORK_M, first_column = left + x * VECTOR_WIDTH;

    floatv sums[WORK_M][VECTORS];
#pragma unroll
    for (int i = 0; i < WORK_M; i++)
#pragma unroll
        for (int j = 0; j < VECTORS; j++) sums[i][j] = 0.0f;

    for (int slice = 0; slice < k; slice += TILE_K) {
#if STAGE_A
        stage_a(staged_a, a, top, slice, m, k);
#endif
#if STAGE_B
        stage_b(staged_b, b, left, slice, n, k);
#endif
#if STAGE_A || STAGE_B
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        // An item below the last row has nothing to add.
        int depths = first_row < m ? min(TILE_K, k - slice) : 0;
        for (int depth = 0; depth < depths; depth++) {
            floatv from_b[VECTORS];
#pragma unroll
            for (int j = 0; j < VECTORS; j++) {
#if STAGE_B
                from_b[j] = staged_b[(depth * VECTORS + j) * GROUP_N + x];
#else
                int column = first_column + j * GROUP_N * VECTOR_WIDTH;
                from_b[j] = load_within(b + (slice + depth) * n, column, n);
#endif
            }
#pragma unroll
            for (int i = 0; i < WORK_M; i++) {
#if STAGE_A
                float from_a = staged_a[depth * PITCH_A + y * WORK_M + i];
#else
                float from_a = a[min(first_row + i, m - 1) * k + slice + depth];
#endif
#pragma unroll
                for (int j = 0; j < VECTORS; j++) sums[i][j] += from_a * from_b[j];
            }
        }
#if STAGE_A || STAGE_B
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }

#pragma unroll
    for (int i = 0; i < WORK_M; i++)
#pragma unroll
        for (int j = 0; j < VECTORS; j++)
            if (first_row + i < m)
                store_within(sums[i][j], c + (first_row + i) * n,
                             first_column + j * GROUP_N * VECTOR_WIDTH, n);
}
