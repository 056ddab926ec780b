// The transform of baseline.cl in one pass over memory for each level.
//
// A work-item walks down a strip of WIDTH pixels and `pairs` pairs of rows. It lifts the columns in
// registers, and each finished row across, and stores three bands in their final places. It also
// reads two columns to the left of its strip and one to the right, and as many rows, so that it
// depends on no other work-item. A taller strip repeats less, but leaves fewer work-items.
//
// The first level reads the image, with all CHANNELS of a pixel together. The low-low band goes to
// the next level in compact planes of BAND, which is 16 bits wide where that holds it. A constant
// added to the samples changes only that band, and by as much. So every level reads unsigned samples,
// and adds `shift` to its low-low band to make it what the next one, or the result, wants.
//
// The `aligned` kernels move whole vectors, and need `width` and `cols` to be multiples of WIDTH.
// A group is ACROSS by DOWN work-items.

#define WIDTH 8
#define SPAN (WIDTH + 3)
#define MOST_WORDS (WIDTH * CHANNELS)  // in a row of the strip

// What a kernel reads. Its members are constants once the functions below are inlined.
typedef struct { int bytes, channels, is_aligned; } Format;

// A row of the strip in each channel, from two columns before it to one after.
typedef struct { int at[CHANNELS][SPAN]; } Row;

int mirrored(int i, int n) {
    int ahead = max(i, -i);
    return max(min(ahead, 2 * (n - 1) - ahead), 0);
}

__attribute__((always_inline)) void load_words(uint *words, __global const uint *from, int count) {
#pragma unroll
    for (int i = 0; i < MOST_WORDS; i++) {
        if (i >= count) continue;
        if (count % 2) {
            words[i] = from[i];
        } else if (count % 4 && i % 2 == 0) {
            uint2 two = *(__global const uint2 *)(from + i);
            words[i] = two.x;
            words[i + 1] = two.y;
        } else if (i % 4 == 0) {
            uint4 four = *(__global const uint4 *)(from + i);
            words[i] = four.x;
            words[i + 1] = four.y;
            words[i + 2] = four.z;
            words[i + 3] = four.w;
        }
    }
}

__attribute__((always_inline)) Row load_aligned(__global const uchar *line, int col, int width,
                                                Format format) {
    const int pixel = format.bytes * format.channels, count = WIDTH * pixel / 4;
    const int before = (2 * pixel + 3) / 4, after = (pixel + 3) / 4;
    __global const uint *own = (__global const uint *)(line + (size_t)col * pixel);
    int is_left = col == 0, is_right = col + WIDTH == width;
    uint words[3 * MOST_WORDS];
    load_words(words + before, own, count);
    load_words(words, is_left ? own : own - before, before);
    load_words(words + before + count, is_right ? own : own + count, after);
    Row row;
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        if (c >= format.channels) continue;
#pragma unroll
        for (int i = 0; i < SPAN; i++) {
            int byte = 4 * before + (i - 2) * pixel + c * format.bytes;
            row.at[c][i] = words[byte / 4] >> 8 * (byte % 4) & UINT_MAX >> (32 - 8 * format.bytes);
        }
        if (is_left) row.at[c][0] = row.at[c][4];
        if (is_left) row.at[c][1] = row.at[c][3];
        if (is_right) row.at[c][WIDTH + 2] = row.at[c][WIDTH];
    }
    return row;
}

__attribute__((always_inline)) Row load_row(__global const uchar *plane, int y, int col, int height,
                                            int width, Format format) {
    __global const uchar *line =
        plane + (size_t)mirrored(y, height) * width * (format.bytes * format.channels);
    if (format.is_aligned) return load_aligned(line, col, width, format);
    Row row;
#pragma unroll
    for (int i = 0; i < SPAN; i++) {
        size_t first = (size_t)mirrored(col - 2 + i, width) * format.channels;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
            if (c >= format.channels) continue;
            row.at[c][i] = format.bytes == 1   ? line[first + c]
                           : format.bytes == 2 ? ((__global const ushort *)line)[first + c]
                                               : ((__global const int *)line)[first + c];
        }
    }
    return row;
}

int high_of(int before, int odd, int after) { return odd - ((before + after) >> 1); }
int low_of(int before, int even, int after) { return even + ((before + after + 2) >> 2); }

__attribute__((always_inline)) void lift_across(const int *x, int4 *lows, int4 *highs) {
    int h0 = high_of(x[0], x[1], x[2]), h1 = high_of(x[2], x[3], x[4]);
    int h2 = high_of(x[4], x[5], x[6]), h3 = high_of(x[6], x[7], x[8]);
    int h4 = high_of(x[8], x[9], x[10]);
    *highs = (int4)(h1, h2, h3, h4);
    *lows = (int4)(low_of(h0, x[2], h1), low_of(h1, x[4], h2), low_of(h2, x[6], h3),
                   low_of(h3, x[8], h4));
}

// Four values, or the first `room` of them.
#define STORE(type, type4, to, values, room)                                            \
    if (format.is_aligned) {                                                            \
        *(__global type4 *)(to) = (type4)((type)values.x, (type)values.y,               \
                                          (type)values.z, (type)values.w);              \
    } else {                                                                            \
        if ((room) > 0) (to)[0] = values.x;                                             \
        if ((room) > 1) (to)[1] = values.y;                                             \
        if ((room) > 2) (to)[2] = values.z;                                             \
        if ((room) > 3) (to)[3] = values.w;                                             \
    }

#define SIZES int rows, int cols, int height, int width, int pairs, int shift, int is_last

__attribute__((always_inline)) void split(__global const uchar *source, __global BAND *band,
                                          __global int *coefficients, SIZES, Format format) {
    int col = get_global_id(0) * WIDTH, first = get_global_id(1) * pairs;
    int low_rows = (height + 1) / 2, low_cols = (width + 1) / 2;
    if (col >= width || first >= low_rows) return;
    int low_room = low_cols - col / 2, high_room = width / 2 - col / 2;
    size_t plane = get_global_id(2);
    source += plane * height * width * format.bytes;

    Row earlier = load_row(source, 2 * first - 2, col, height, width, format);
    Row high = load_row(source, 2 * first - 1, col, height, width, format);
    Row even = load_row(source, 2 * first, col, height, width, format);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        if (c >= format.channels) continue;
#pragma unroll
        for (int i = 0; i < SPAN; i++)
            high.at[c][i] = high_of(earlier.at[c][i], high.at[c][i], even.at[c][i]);
    }
#pragma unroll 1
    for (int pair = first; pair < min(first + pairs, low_rows); pair++) {
        Row odd = load_row(source, 2 * pair + 1, col, height, width, format);
        Row next = load_row(source, 2 * pair + 2, col, height, width, format);
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
            if (c >= format.channels) continue;
            int low[SPAN];
#pragma unroll
            for (int i = 0; i < SPAN; i++) {
                int below = high_of(even.at[c][i], odd.at[c][i], next.at[c][i]);
                low[i] = low_of(high.at[c][i], even.at[c][i], below);
                high.at[c][i] = below;
                even.at[c][i] = next.at[c][i];
            }
            __global int *to = coefficients + ((plane + c) * rows + pair) * cols + col / 2;
            int4 lows, highs;
            lift_across(low, &lows, &highs);
            lows += shift;
            if (is_last) {
                STORE(int, int4, to, lows, low_room)
            } else {
                __global BAND *kept = band + ((plane + c) * low_rows + pair) * low_cols + col / 2;
                STORE(BAND, BAND4, kept, lows, low_room)
            }
            STORE(int, int4, to + low_cols, highs, high_room)
            if (2 * pair + 1 >= height) continue;
            to += (size_t)low_rows * cols;
            lift_across(high.at[c], &lows, &highs);
            STORE(int, int4, to, lows, low_room)
            STORE(int, int4, to + low_cols, highs, high_room)
        }
    }
}

#define LEVEL(name, bytes, channels, is_aligned)                                                \
    __kernel __attribute__((reqd_work_group_size(ACROSS, DOWN, 1)))                             \
    void name(__global const uchar *restrict source, __global BAND *restrict band,              \
              __global int *restrict coefficients, SIZES) {                                     \
        Format format = {bytes, channels, is_aligned};                                          \
        split(source, band, coefficients, rows, cols, height, width, pairs, shift, is_last,     \
              format);                                                                          \
    }

LEVEL(split_image, SAMPLE_BYTES, CHANNELS, 0)
LEVEL(split_aligned_image, SAMPLE_BYTES, CHANNELS, 1)
LEVEL(split_band, sizeof(BAND), 1, 0)
LEVEL(split_aligned_band, sizeof(BAND), 1, 1)
