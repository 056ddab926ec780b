// c = a b for row-major float16 matrices of any size, on tensor cores, with float32 sums.
//
// A group owns TILE_M x TILE_N sums and walks along k in slices of DEPTH. Local memory holds STAGES
// slices: while one is multiplied, later ones arrive by asynchronous copies. A larger tile reads
// less for each sum, and more stages hide a longer wait for memory. Beyond its edges a matrix
// reads as zeros.
//
// ALIGNED  8 divides n and k, so numbers move a piece at a time. Otherwise they move singly.
//
// panels.cl has the layout. `multiply`, `publish` and `await_products` come from there, from
// warp_products.cl or from warpgroup_products.cl.

// A stage is free once its product has ended.
#define AHEAD (STAGES - 1 - PRODUCTS_IN_FLIGHT)
// Groups go down a band of this many rows of tiles before they move right, so that those which run
// together share more of a and b in the L2.
#define BAND 16

// This item's pieces of a block, as `row` and `piece`.
#define EACH_PIECE(rows, columns)                                           \
    UNROLLED for (uint turn = 0, piece = get_local_id(0) % ((columns) / 8), \
                       row = get_local_id(0) / ((columns) / 8);             \
                  turn < (rows) * (columns) / 8 / GROUP; turn++, row += GROUP * 8 / (columns))

#if USE_PTX && ALIGNED

// Only the first `count` numbers need exist.
INLINED void copy_in(__local uint4 *to, __global const ushort *matrix, int at, int count) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(local_address(to)), "l"(matrix + (count > 0 ? at : 0)),
                    "r"(count > 0 ? 16 : 0) : "memory");
}
#define commit_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies(left) asm volatile("cp.async.wait_group %0;" :: "n"(left) : "memory")

#else

INLINED void copy_in(__local uint4 *to, __global const ushort *matrix, int at, int count) {
    for (int i = 0; i < 8; i++) ((__local ushort *)to)[i] = i < count ? matrix[at + i] : 0;
}
#define commit_copies()
#define await_copies(left)

#endif

INLINED void copy_out(__global ushort *to, __local const uint4 *from, int count) {
#if ALIGNED
    *(__global uint4 *)to = *from;
#else
    for (int i = 0; i < min(8, count); i++) to[i] = ((__local const ushort *)from)[i];
#endif
}

// `matrix` starts at the block's corner, and has `rows_left` and `columns_left` from there on.
#define FETCH_BLOCK(to, rows, columns, matrix, pitch, rows_left, columns_left) \
    EACH_PIECE(rows, columns)                                                  \
        copy_in(to + place(rows, row, piece), matrix, row * pitch + 8 * piece, \
                (int)row < rows_left ? columns_left - 8 * (int)piece : 0)

// `a` and `b` start at the tile's first row and column, and `m` and `columns` count from there.
INLINED void fetch(__local uint4 *staged, int slice, __global const ushort *a,
                   __global const ushort *b, int m, int columns, int n, int k) {
    __local uint4 *stage = staged + (uint)slice % STAGES * STAGE;
    int done = slice * DEPTH;
    if (done < k) {
        FETCH_BLOCK(stage, TILE_M, DEPTH, a + done, k, m, k - done);
        FETCH_BLOCK(stage + START_OF_B, DEPTH, TILE_N, b + done * n, n, k - done, columns);
    }
    commit_copies();  // even none, since `await_copies` counts back from the last
}

// Through local memory, since a lane's own sums would fill only part of each sector of c.
INLINED void store(__global ushort *c, Sums sums, __local uint4 *staged, int m, int columns,
                   int n) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < 2 * DOWN; i++) UNROLLED for (int j = 0; j < ALONG; j++) {
        const float *pair = sums[i / 2][j] + i % 2 * 2;
        __local uint4 *to = staged + place(TILE_M, FIRST_ROW + 8 * i + LANE / 4, FIRST_PIECE + j);
        ((__local uint *)to)[LANE % 4] = to_half(pair[0]) | (uint)to_half(pair[1]) << 16;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_PIECE(TILE_M, TILE_N) {
        int count = columns - 8 * (int)piece;
        if ((int)row < m && count > 0)
            copy_out(c + row * n + 8 * piece, staged + place(TILE_M, row, piece), count);
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void gemm(__global ushort *restrict c, __global const ushort *restrict a,
          __global const ushort *restrict b, int m, int n, int k) {
#ifdef __CUDACC__  // where only a launch can ask for more than 48 KiB
    extern __shared__ __attribute__((aligned(1024))) uint4 staged[];
#else
    __local uint4 staged[STAGES * STAGE];
#endif
    int across = (n + TILE_N - 1) / TILE_N, down = (m + TILE_M - 1) / TILE_M;
    int band = get_group_id(0) / (BAND * across), tile = get_group_id(0) % (BAND * across);
    int height = min(BAND, down - band * BAND);
    int top = (band * BAND + tile % height) * TILE_M, left = tile / height * TILE_N;
    a += top * k, b += left, c += top * n + left;

    Sums sums;
    UNROLLED for (int i = 0; i < DOWN; i++) UNROLLED for (int j = 0; j < 4 * ALONG; j++)
        sums[i][j / 4][j % 4] = 0.0f;
    for (int slice = 0; slice < AHEAD; slice++) fetch(staged, slice, a, b, m - top, n - left, n, k);
#pragma unroll 1
    for (int slice = 0; slice * DEPTH < k; slice++) {
        await_copies(AHEAD - 1);
        publish();
        barrier(CLK_LOCAL_MEM_FENCE);
        fetch(staged, slice + AHEAD, a, b, m - top, n - left, n, k);
        multiply(sums, staged + (uint)slice % STAGES * STAGE);
        await_products(sums, PRODUCTS_IN_FLIGHT);
    }
    await_products(sums, 0);
    store(c, sums, staged, m - top, n - left, n);
}
