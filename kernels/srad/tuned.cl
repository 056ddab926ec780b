// The iteration of baseline.cl with the conductance kept in registers, so that the image is read
// once and written once.
//
// A work-item walks down a strip of WIDTH columns and STRIP_ROWS rows. It also works out the
// conductance one column to the right of its strip and one row below, so that it depends on no other
// work-item. A taller strip repeats less of that, but leaves fewer work-items. With ALIGNED, `cols`
// is a multiple of WIDTH and rows move as vectors. Groups of strips are ACROSS by DOWN, and the
// group that measures the speckle has TEAM work-items, a power of two.

#define TEAM_COLS (TEAM < 128 ? TEAM : 128)
#define TEAM_ROWS (TEAM / TEAM_COLS)
#define BATCH 16

float sum_over_group(__local float *values, float mine) {
    int item = get_local_id(0);
    values[item] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = TEAM / 2; stride > 0; stride /= 2) {
        if (item < stride) values[item] += values[item + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return values[0];
}

// This work-item's share of the region's sum of (pixel - centre) * scale, or of its squares. A lone
// group has little to hide the wait for memory behind, so it asks for BATCH pixels at a time.
__attribute__((always_inline)) float moment(__global const float *image, int cols, int height,
                                            int width, float centre, float scale, int power) {
    float sum = 0;
    for (int col = get_local_id(0) % TEAM_COLS; col < width; col += TEAM_COLS) {
        float column = 0;
        for (int top = get_local_id(0) / TEAM_COLS; top < height; top += BATCH * TEAM_ROWS) {
            float pixels[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                pixels[i] = image[(size_t)min(top + i * TEAM_ROWS, height - 1) * cols + col];
#pragma unroll
            for (int i = 0; i < BATCH; i++) {
                float deviation = top + i * TEAM_ROWS < height ? (pixels[i] - centre) * scale : 0;
                column += power == 2 ? deviation * deviation : deviation;
            }
        }
        sum += column;
    }
    return sum;
}

// One work-group. It takes the mean first, since a difference of large sums would cancel.
__kernel __attribute__((reqd_work_group_size(TEAM, 1, 1)))
void measure_speckle(__global const float *image, __global float *speckle, int cols, int height,
                     int width) {
    __local float sums[TEAM], squares[TEAM];
    float mean = sum_over_group(sums, moment(image, cols, height, width, 0, 1, 1)) / (height * width);
    float square = moment(image, cols, height, width, mean, mean > 0 ? 1 / mean : 0, 2);
    float speckle_index = sum_over_group(squares, square) / (height * width);
    if (get_local_id(0) == 0) speckle[0] = speckle_index;
}

// A row of the strip, from one column before it to two after. Beyond the image the edge repeats.
typedef struct { float at[WIDTH + 3]; } Row;

__attribute__((always_inline)) Row load_row(__global const float *image, int row, int col, int rows,
                                            int cols) {
    __global const float *line = image + (size_t)clamp(row, 0, rows - 1) * cols;
    Row pixels;
#pragma unroll
    for (int i = 0; i < WIDTH + 3; i++) {
        if (!ALIGNED || i == 0 || i > WIDTH) {
            pixels.at[i] = line[clamp(col - 1 + i, 0, cols - 1)];
        } else if (i % 4 == 1) {
            float4 four = *(__global const float4 *)(line + col + i - 1);
            pixels.at[i] = four.x;
            pixels.at[i + 1] = four.y;
            pixels.at[i + 2] = four.z;
            pixels.at[i + 3] = four.w;
        }
    }
    return pixels;
}

__attribute__((always_inline)) void store_row(const float *pixels, __global float *line, int col,
                                              int cols) {
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        if (!ALIGNED) {
            if (col + i < cols) line[col + i] = pixels[i];
        } else if (i % 4 == 0) {
            float4 four = (float4)(pixels[i], pixels[i + 1], pixels[i + 2], pixels[i + 3]);
            *(__global float4 *)(line + col + i) = four;
        }
    }
}

// The conductance along `middle`, in the strip and one column after it.
__attribute__((always_inline)) Row conduct(Row upper, Row middle, Row lower, float s) {
    Row conductance;
#pragma unroll
    for (int i = 1; i <= WIDTH + 1; i++) {
        float north = upper.at[i], south = lower.at[i], here = middle.at[i];
        float west = middle.at[i - 1], east = middle.at[i + 1];
        float dn = here - north, ds = south - here, dw = here - west, de = east - here;
        float laplacian = (ds - dn) + (de - dw);
        float spread = 8 * (dn * dn + ds * ds + dw * dw + de * de) - laplacian * laplacian;
        float sum = north + south + west + east, level = sum * sum;
        // q is spread / level. It is multiplied out, so that black pixels get a conductance of 1.
        float above = s * (1 + s) * level, below = s * s * level + spread, ratio = above / below;
        conductance.at[i] = above < below ? ratio : 1;
    }
    return conductance;
}

__kernel __attribute__((reqd_work_group_size(ACROSS, DOWN, 1)))
void conduct_and_diffuse(__global const float *restrict image, __global const float *speckle,
                         __global float *restrict smoothed, int rows, int cols, float rate) {
    int col = get_global_id(0) * WIDTH, top = get_global_id(1) * STRIP_ROWS;
    if (col >= cols || top >= rows) return;
    float s = speckle[0];
    Row upper = load_row(image, top - 1, col, rows, cols);
    Row middle = load_row(image, top, col, rows, cols);
    Row lower = load_row(image, top + 1, col, rows, cols);
    Row own = conduct(upper, middle, lower, s);
#pragma unroll
    for (int step = 0; step < STRIP_ROWS; step++) {
        int row = top + step;
        Row lowest = load_row(image, row + 2, col, rows, cols);
        Row next = conduct(middle, lower, lowest, s);
        float result[WIDTH];
#pragma unroll
        for (int i = 1; i <= WIDTH; i++) {
            float here = middle.at[i];
            float flow = next.at[i] * (lower.at[i] - here) - own.at[i] * (here - upper.at[i]) +
                         own.at[i + 1] * (middle.at[i + 1] - here) -
                         own.at[i] * (here - middle.at[i - 1]);
            result[i - 1] = here + rate * flow;
        }
        if (row < rows) store_row(result, smoothed + (size_t)row * cols, col, cols);
        upper = middle;
        middle = lower;
        lower = lowest;
        own = next;
    }
}
