// The transform of baseline.cl in at most one pass over memory for each level.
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
//
// `split_tiles` does the first TILE_LEVELS levels at once, and keeps the bands between them in
// local memory, which saves up to a fifth of the traffic. A group's tile is TILE_STRIPS strips by
// TILE_PAIRS pairs, and it repeats a margin around that. A taller tile repeats less, but fewer fit.

#define WIDTH 8
#define SPAN (WIDTH + 3)
#define MOST_WORDS (WIDTH * CHANNELS)  // in a row of the strip

// A tile's share of a level's low-low band, and the margins that the later levels need around it.
#define TILE_STRIPS 32
#define OWN_COLS(level) (TILE_STRIPS * WIDTH >> (level))
#define OWN_ROWS(level) (2 * TILE_PAIRS >> (level))
#define LEFT(level) ((int)get_group_id(0) * OWN_COLS(level))
#define TOP(level) ((int)get_group_id(1) * OWN_ROWS(level))
#define AFTER(level) ((1 << TILE_LEVELS >> (level)) - 1)
#define BEFORE(level) (2 * AFTER(level))

// Where that lies in local memory. A row has room for whole strips of margin.
#define SIDE_ROOM(level) (WIDTH * (TILE_LEVELS - (level)))
#define PITCH(level) (OWN_COLS(level) + 2 * SIDE_ROOM(level))
#define KEPT_ROWS(level) (BEFORE(level) + OWN_ROWS(level) + AFTER(level))
#define KEPT(level) ((level) < TILE_LEVELS ? CHANNELS * KEPT_ROWS(level) * PITCH(level) : 0)
#define IN_TILE(level, plane, y, x)                                                       \
    (((level) - 1) * KEPT(1) + (x) - LEFT(level) + SIDE_ROOM(level) +                     \
     ((int)(plane) * KEPT_ROWS(level) + (y) - TOP(level) + BEFORE(level)) * PITCH(level))

// What a level reads, and its number within a tile or else 0. The members are constants once the
// functions below are inlined.
typedef struct { int bytes, channels, is_aligned, level; } Format;

// The pairs of rows from `first` to before `end`, in WIDTH columns of a plane.
typedef struct { int plane, col, first, end; } Strip;

// A row of the strip in each channel, from two columns before it to one after.
typedef struct { int at[CHANNELS][SPAN]; } Row;

int mirrored(int i, int n) {
    int ahead = max(i, -i);
    return max(min(ahead, 2 * (n - 1) - ahead), 0);
}

// A row is read from the tile where the level before left it there, and else from global memory.
#define SOURCES __global const uchar *line, __local BAND *tile_line
#define LOAD(type, word)                                                            \
    (format.level > 1 ? *(__local const type *)((__local uint *)tile_line + (word)) \
                      : *(__global const type *)((__global const uint *)line + (word)))

__attribute__((always_inline)) void load_words(uint *words, SOURCES, int first, int count,
                                               Format format) {
#pragma unroll
    for (int i = 0; i < MOST_WORDS; i++) {
        if (i >= count) continue;
        if (count % 2) {
            words[i] = LOAD(uint, first + i);
        } else if (count % 4 && i % 2 == 0) {
            uint2 two = LOAD(uint2, first + i);
            words[i] = two.x;
            words[i + 1] = two.y;
        } else if (i % 4 == 0) {
            uint4 four = LOAD(uint4, first + i);
            words[i] = four.x;
            words[i + 1] = four.y;
            words[i + 2] = four.z;
            words[i + 3] = four.w;
        }
    }
}

// The sources point at column `col`.
__attribute__((always_inline)) Row load_aligned(SOURCES, int col, int width, Format format) {
    const int pixel = format.bytes * format.channels, count = WIDTH * pixel / 4;
    const int before = (2 * pixel + 3) / 4, after = (pixel + 3) / 4;
    int is_left = col == 0, is_right = col + WIDTH == width;
    uint words[3 * MOST_WORDS];
    load_words(words + before, line, tile_line, 0, count, format);
    load_words(words, line, tile_line, is_left ? 0 : -before, before, format);
    load_words(words + before + count, line, tile_line, is_right ? 0 : count, after, format);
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

__attribute__((always_inline)) Row load_row(__global const uchar *source, __local BAND *tile, int y,
                                            Strip strip, int height, int width, Format format) {
    const int pixel = format.bytes * format.channels, col = strip.col;
    y = mirrored(y, height);
    if (format.level > 1) {
        tile += IN_TILE(format.level - 1, strip.plane, y, col);
        return load_aligned(source, tile, col, width, format);
    }
    __global const uchar *line = source + ((size_t)strip.plane * height + y) * width * pixel;
    if (format.is_aligned) return load_aligned(line + (size_t)col * pixel, tile, col, width, format);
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

#define AS(type, type4, v) (type4)((type)v.x, (type)v.y, (type)v.z, (type)v.w)

// Hints for NVIDIA's caches, which a simulator may skip.
#if defined(__CUDACC__) || defined(__NV_CL_C_VERSION)
void fetch_early(__global const uchar *at) { asm volatile("prefetch.global.L2 [%0];" : : "l"(at)); }
void store_streaming(__global int *to, int4 v) {
    asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
                 : : "l"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}
#else
void fetch_early(__global const uchar *at) {}
void store_streaming(__global int *to, int4 v) { *(__global int4 *)to = v; }
#endif

// Four values, or the first `room` of them.
#define STORE(type, type4, to, values, room)                                            \
    if (format.level && sizeof(type) == 4) {                                            \
        store_streaming((__global int *)(to), values);                                  \
    } else if (format.is_aligned) {                                                     \
        *(__global type4 *)(to) = AS(type, type4, values);                              \
    } else {                                                                            \
        if ((room) > 0) (to)[0] = values.x;                                             \
        if ((room) > 1) (to)[1] = values.y;                                             \
        if ((room) > 2) (to)[2] = values.z;                                             \
        if ((room) > 3) (to)[3] = values.w;                                             \
    }

#define ARRAYS                                                           \
    __global const uchar *restrict source, __global BAND *restrict band, \
        __global int *restrict coefficients

__attribute__((always_inline)) void split(ARRAYS, __local BAND *tile, int rows, int cols, int height,
                                          int width, int shift, int is_last, Strip strip,
                                          Format format) {
    int col = strip.col, first = strip.first;
    int low_rows = (height + 1) / 2, low_cols = (width + 1) / 2, end = min(strip.end, low_rows);
    if (col < 0 || col >= width || first >= end) return;
    int low_room = low_cols - col / 2, high_room = width / 2 - col / 2;
    size_t plane = strip.plane;
    const int level = format.level, stays_in_tile = level && level < TILE_LEVELS;

    Row earlier = load_row(source, tile, 2 * first - 2, strip, height, width, format);
    Row high = load_row(source, tile, 2 * first - 1, strip, height, width, format);
    Row even = load_row(source, tile, 2 * first, strip, height, width, format);
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        if (c >= format.channels) continue;
#pragma unroll
        for (int i = 0; i < SPAN; i++)
            high.at[c][i] = high_of(earlier.at[c][i], high.at[c][i], even.at[c][i]);
    }
#pragma unroll 1
    for (int pair = first; pair < end; pair++) {
        Row odd = load_row(source, tile, 2 * pair + 1, strip, height, width, format);
        Row next = load_row(source, tile, 2 * pair + 2, strip, height, width, format);
        bool is_margin = stays_in_tile && ((uint)(pair - TOP(level)) >= OWN_ROWS(level) ||
                                           (uint)(col / 2 - LEFT(level)) >= OWN_COLS(level));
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
            if (stays_in_tile) {
                __local BAND *kept = tile + IN_TILE(level, plane + c, pair, col / 2);
                *(__local BAND4 *)kept = AS(BAND, BAND4, lows);
            } else if (is_last) {
                STORE(int, int4, to, lows, low_room)
            } else {
                __global BAND *kept = band + ((plane + c) * low_rows + pair) * low_cols + col / 2;
                STORE(BAND, BAND4, kept, lows, low_room)
            }
            if (is_margin) continue;
            STORE(int, int4, to + low_cols, highs, high_room)
            if (2 * pair + 1 >= height) continue;
            to += (size_t)low_rows * cols;
            lift_across(high.at[c], &lows, &highs);
            STORE(int, int4, to, lows, low_room)
            STORE(int, int4, to + low_cols, highs, high_room)
        }
    }
}

#define KERNEL __kernel __attribute__((reqd_work_group_size(ACROSS, DOWN, 1))) void
#define SIZES int rows, int cols, int height, int width, int pairs, int shift, int is_last

#define LEVEL(name, bytes, channels, is_aligned)                                                   \
    KERNEL name(ARRAYS, SIZES) {                                                                   \
        int first = get_global_id(1) * pairs;                                                      \
        Strip strip = {(int)get_global_id(2), (int)get_global_id(0) * WIDTH, first, first + pairs}; \
        Format format = {bytes, channels, is_aligned, 0};                                          \
        split(source, band, coefficients, 0, rows, cols, height, width, shift, is_last, strip,     \
              format);                                                                             \
    }

LEVEL(split_image, SAMPLE_BYTES, CHANNELS, 0)
LEVEL(split_aligned_image, SAMPLE_BYTES, CHANNELS, 1)
LEVEL(split_band, sizeof(BAND), 1, 0)
LEVEL(split_aligned_band, sizeof(BAND), 1, 1)

#if TILE_PAIRS
#define ITEMS (ACROSS * DOWN)
#define ITEM ((int)(get_local_id(1) * ACROSS + get_local_id(0)))
#define CACHE_LINE 128
#define DIVIDED_UP(a, b) (((a) + (b) - 1) / (b))

// One level of a tile. Its work-items each take a run of pairs, in a strip of a plane.
__attribute__((always_inline)) void split_tile(ARRAYS, __local BAND *tile, int rows, int cols,
                                               int shift, int is_last, Format format) {
    const int level = format.level, planes = CHANNELS / format.channels;
    const int strips = 2 * OWN_COLS(level) / WIDTH, left = DIVIDED_UP(2 * BEFORE(level), WIDTH);
    const int sides = left + DIVIDED_UP(2 * AFTER(level), WIDTH);
    const int runs = max(1, ITEMS / ((strips + sides) * planes)), lines = runs * planes;
    const int pairs = DIVIDED_UP(KEPT_ROWS(level), runs), top = TOP(level) - BEFORE(level);
#pragma unroll 1
    for (int task = ITEM; task < (strips + sides) * lines; task += ITEMS) {
        // The margins come last, so that the stores of a warp begin at a cache line.
        int margin = task - strips * lines, side = margin / lines - left;
        int across = margin < 0 ? task % strips : side < 0 ? side : strips + side;
        int line = margin < 0 ? task / strips : margin % lines, first = top + line / planes * pairs;
        Strip strip = {line % planes, 2 * LEFT(level) + across * WIDTH, max(first, 0),
                       min(first + pairs, top + KEPT_ROWS(level))};
        split(source, band, coefficients, tile, rows, cols, DIVIDED_UP(rows, 1 << (level - 1)),
              cols >> (level - 1), shift, is_last, strip, format);
    }
}

// The work-items would ask for the tile's rows a few at a time.
void fetch_tile_early(__global const uchar *image, int rows, int cols) {
    const int pixel = SAMPLE_BYTES * CHANNELS, lines = OWN_COLS(0) * pixel / CACHE_LINE;
    for (int i = ITEM; i < lines * OWN_ROWS(0); i += ITEMS) {
        size_t y = TOP(0) + i / lines, byte = (size_t)LEFT(0) * pixel + i % lines * CACHE_LINE;
        if (y < rows && byte < (size_t)cols * pixel) fetch_early(image + y * cols * pixel + byte);
    }
}

// Each level's width is a multiple of WIDTH. The first adds `first_shift`, and the last `shift`.
KERNEL split_tiles(ARRAYS, int rows, int cols, int first_shift, int shift, int is_last) {
    __local BAND tile[KEPT(1) + KEPT(2)] __attribute__((aligned(16)));
    Format image = {SAMPLE_BYTES, CHANNELS, true, 1};
    fetch_tile_early(source, rows, cols);
    split_tile(source, band, coefficients, tile, rows, cols, first_shift, false, image);
#pragma unroll
    for (int level = 2; level <= TILE_LEVELS; level++) {
        Format kept = {sizeof(BAND), 1, true, level};
        barrier(CLK_LOCAL_MEM_FENCE);
        split_tile(source, band, coefficients, tile, rows, cols, level < TILE_LEVELS ? 0 : shift,
                   is_last, kept);
    }
}
#endif
