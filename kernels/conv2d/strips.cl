// The baseline's filter for GPUs, with every access 16 bytes wide and the filter in registers.
//
// A work-item owns a strip of STRIP_ROWS rows and 4 columns. It reads each row under the strip
// once, as a window with the columns to either side, and adds it to every sum that it touches.
// Taller strips read less for each sum, and take more registers.
//
// A group is 32 x STRIPS, and first copies its tile and the halo to local memory, zeros included.
// Rows are 16 bytes aligned only if ALIGNED; otherwise they move a value at a time.

#define UNROLLED _Pragma("unroll")
#define HALO (SIZE / 2)
#define MARGIN ((HALO * CHANNELS + 3) / 4)  // in quads of 4 columns
#define PITCH (32 + 2 * MARGIN)
#define STAGED ((STRIPS * STRIP_ROWS + 2 * HALO) * PITCH)
#define ITEMS (32 * STRIPS)
#define FETCHES ((STAGED + ITEMS - 1) / ITEMS)

bool is_within(int index, int count) { return (uint)index < (uint)count; }

float4 load_quad(__global const float *restrict image, int y, int x, int rows, int width) {
    float4 quad = 0.0f;
#if ALIGNED
    if (is_within(y, rows) && is_within(x, width))
        quad = *(__global const float4 *)(image + (y * width + x));
#else
    if (is_within(y, rows)) {
        if (is_within(x, width)) quad.x = image[y * width + x];
        if (is_within(x + 1, width)) quad.y = image[y * width + x + 1];
        if (is_within(x + 2, width)) quad.z = image[y * width + x + 2];
        if (is_within(x + 3, width)) quad.w = image[y * width + x + 3];
    }
#endif
    return quad;
}

void store_quad(__global float *restrict row, const float *sums, int x, int width) {
#if ALIGNED
    *(__global float4 *)(row + x) = (float4)(sums[0], sums[1], sums[2], sums[3]);
#else
    UNROLLED for (int i = 0; i < 4; i++) if (x + i < width) row[x + i] = sums[i];
#endif
}

__kernel __attribute__((reqd_work_group_size(32, STRIPS, 1)))
void conv2d(__global float *restrict filtered, __global const float *restrict image,
            __global const float *restrict weights, int rows, int width) {
    int top = get_group_id(1) * (STRIPS * STRIP_ROWS), left = get_group_id(0) * 128;
    int lane = get_local_id(0), first = get_local_id(1) * STRIP_ROWS;
    __local float4 staged[STAGED];
    uint item = get_local_id(1) * 32 + lane;
    float4 fetched[FETCHES];
    UNROLLED for (int f = 0; f < FETCHES; f++) {
        uint i = item + f * ITEMS;
        int y = top - HALO + i / PITCH, x = left + 4 * ((int)(i % PITCH) - MARGIN);
        if ((f + 1) * ITEMS <= STAGED || i < STAGED) fetched[f] = load_quad(image, y, x, rows, width);
    }
    UNROLLED for (int f = 0; f < FETCHES; f++)
        if ((f + 1) * ITEMS <= STAGED || item + f * ITEMS < STAGED) staged[item + f * ITEMS] = fetched[f];
    float filter[SIZE * SIZE];
    UNROLLED for (int tap = 0; tap < SIZE * SIZE / 4; tap++)
        vstore4(((__global const float4 *)weights)[tap], tap, filter);
    filter[SIZE * SIZE - 1] = weights[SIZE * SIZE - 1];  // an odd square is 1 over a multiple of 4
    barrier(CLK_LOCAL_MEM_FENCE);
    int row = top + first, column = left + 4 * lane;
    if (column >= width) return;

    float sums[STRIP_ROWS][4] = {{0.0f}};
    UNROLLED for (int y = 0; y < STRIP_ROWS + 2 * HALO; y++) {
        float window[4 + 8 * MARGIN];
        UNROLLED for (int q = 0; q <= 2 * MARGIN; q++)
            vstore4(staged[(first + y) * PITCH + lane + q], q, window);
        UNROLLED for (int i = 0; i < SIZE; i++) {
            if (y - i < 0 || y - i >= STRIP_ROWS) continue;
            UNROLLED for (int j = 0; j < SIZE; j++) UNROLLED for (int x = 0; x < 4; x++)
                sums[y - i][x] += filter[i * SIZE + j] * window[4 * MARGIN + x + (j - HALO) * CHANNELS];
        }
        int done = y - 2 * HALO;
        if (done >= 0 && row + done < rows)
            store_quad(filtered + (row + done) * width, sums[done], column, width);
    }
}
