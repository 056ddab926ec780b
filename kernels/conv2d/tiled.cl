// The baseline's filter, on the same layout, for images of any size.
//
// A work-group of GROUP_X x GROUP_Y items owns a TILE_Y x TILE_X tile of the output.
//
// WORK_Y, WORK_X  Each item keeps this many rows and columns of sums in registers.
// VECTOR_WIDTH    An item's columns come as vectors, interleaved with its neighbours'.
// STAGE_IMAGE     Copy the tile and its halo to local memory first, zeros included. That costs a
//                 barrier, and saves the items near the image's edges from a slow path.
// UNROLL          Unroll the loops over the filter, so that the compiler can read a value once
//                 for all the sums that need it. The code grows with SIZE squared.

#define TILE_X (GROUP_X * WORK_X)
#define TILE_Y (GROUP_Y * WORK_Y)
#define VECTORS (WORK_X / VECTOR_WIDTH)
#define VECTOR_STEP (GROUP_X * VECTOR_WIDTH)
#define HALO_Y (SIZE / 2)
#define HALO_X (SIZE / 2 * CHANNELS)
#define STAGED_ROWS (TILE_Y + 2 * HALO_Y)
#define PITCH ((TILE_X + 2 * HALO_X + VECTOR_WIDTH - 1) / VECTOR_WIDTH * VECTOR_WIDTH)

// The vector at (y, x), with zeros for the lanes outside the image.
floatv pixels(__global const float *image, int y, int x, int rows, int width) {
    if (y < 0 || y >= rows) return 0.0f;
    return load_within(image + y * width, x, width);
}

// An item's outputs one vector at a time, with every read tested. (top, left) is its first.
void filter_near_edge(__global float *filtered, __global const float *image,
                      __global const float *weights, int top, int left, int rows, int width) {
#pragma unroll 1
    for (int own = 0; own < WORK_Y * VECTORS; own++) {
        int y = top + own / VECTORS, x = left + own % VECTORS * VECTOR_STEP;
        floatv sum = 0.0f;
#pragma unroll 1
        for (int tap = 0; tap < SIZE * SIZE; tap++)
            sum += weights[tap] * pixels(image, y - HALO_Y + tap / SIZE,
                                         x - HALO_X + tap % SIZE * CHANNELS, rows, width);
        if (y < rows) store_within(sum, filtered + y * width, x, width);
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1)))
void conv2d(__global float *restrict filtered, __global const float *restrict image,
            __global const float *restrict weights, int rows, int width) {
    int top = get_group_id(1) * TILE_Y, left = get_group_id(0) * TILE_X;
    int first_y = get_local_id(1) * WORK_Y, first_x = get_local_id(0) * VECTOR_WIDTH;

#if STAGE_IMAGE
    __local float staged[STAGED_ROWS * PITCH];
    int item = get_local_id(1) * GROUP_X + get_local_id(0);
    for (int cell = item * VECTOR_WIDTH; cell < STAGED_ROWS * PITCH;
         cell += GROUP_X * GROUP_Y * VECTOR_WIDTH) {
        int y = top - HALO_Y + cell / PITCH, x = left - HALO_X + cell % PITCH;
        STOREV(pixels(image, y, x, rows, width), staged + cell);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    int row = top + first_y, column = left + first_x;
    if (row >= rows || column >= width) return;
#if STAGE_IMAGE
#define READ(y, x) LOADV(staged + (first_y + (y)) * PITCH + first_x + (x))
#else
#define READ(y, x) LOADV(image + (row - HALO_Y + (y)) * width + column - HALO_X + (x))
    int right = column + (VECTORS - 1) * VECTOR_STEP + VECTOR_WIDTH;
    if (row < HALO_Y || row + WORK_Y + HALO_Y > rows || column < HALO_X || right + HALO_X > width) {
        filter_near_edge(filtered, image, weights, row, column, rows, width);
        return;
    }
#endif

    floatv sums[WORK_Y][VECTORS];
#pragma unroll
    for (int y = 0; y < WORK_Y; y++)
#pragma unroll
        for (int v = 0; v < VECTORS; v++) sums[y][v] = 0.0f;

#if UNROLL
#pragma unroll
#else
#pragma unroll 1
#endif
    for (int tap = 0; tap < SIZE * SIZE; tap++) {
        // Down the filter's columns, so that what the next tap reads is still in registers.
        int i = tap % SIZE, j = tap / SIZE;
        float weight = weights[i * SIZE + j];
#pragma unroll
        for (int y = 0; y < WORK_Y; y++)
#pragma unroll
            for (int v = 0; v < VECTORS; v++)
                sums[y][v] += weight * READ(y + i, v * VECTOR_STEP + j * CHANNELS);
    }

#pragma unroll
    for (int y = 0; y < WORK_Y; y++)
#pragma unroll
        for (int v = 0; v < VECTORS; v++)
            if (row + y < rows)
                store_within(sums[y][v], filtered + (row + y) * width, column + v * VECTOR_STEP,
                             width);
}
