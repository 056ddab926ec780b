// The reversible 5/3 wavelet transform of JPEG 2000, by lifting. Along a line x, mirrored about
// its first and last samples,
//
//   high[i] = x[2i + 1] - floor((x[2i] + x[2i + 2]) / 2)
//   low[i]  = x[2i] + floor((high[i - 1] + high[i] + 2) / 4)
//
// and the lows are stored before the highs. A level transforms the columns and then the rows of
// the top-left height x width block, whose low-low quarter is the next level's block.
//
//   image         (rows, cols, channels)  SAMPLE, an unsigned type
//   coefficients  (channels, rows, cols)  int; `halfway` is alike, and holds lifted columns
//
// A work-item makes one low and one high. It works out the high before its own again, so that
// it depends on no other work-item. Shifting a negative int right rounds down, as floor needs.

void lift(__global const int *from, __global int *to, size_t stride, int n, int pair) {
    int even = 2 * pair;
    if (even >= n) return;
    int middle = from[even * stride];
    int before = 0, after = 0;
    if (even > 0)
        before = from[(even - 1) * stride] - ((from[(even - 2) * stride] + middle) >> 1);
    if (even + 1 < n) {
        int next = even + 2 < n ? from[(even + 2) * stride] : middle;
        after = from[(even + 1) * stride] - ((middle + next) >> 1);
        to[((n + 1) / 2 + pair) * stride] = after;
    } else {
        after = before;
    }
    if (even == 0) before = after;
    to[pair * stride] = middle + ((before + after + 2) >> 2);
}

__kernel void split_channels(__global const SAMPLE *image, __global int *coefficients, int rows,
                             int cols, int channels, int mid_grey) {
    int col = get_global_id(0), row = get_global_id(1);
    if (col >= cols || row >= rows) return;
    size_t pixel = (size_t)row * cols + col, plane = (size_t)rows * cols;
    for (int channel = 0; channel < channels; channel++)
        coefficients[channel * plane + pixel] = image[pixel * channels + channel] - mid_grey;
}

__kernel void lift_columns(__global const int *coefficients, __global int *halfway, int rows,
                           int cols, int height, int width) {
    int col = get_global_id(0), pair = get_global_id(1);
    size_t start = (size_t)get_global_id(2) * rows * cols + col;
    if (col < width) lift(coefficients + start, halfway + start, cols, height, pair);
}

__kernel void lift_rows(__global const int *halfway, __global int *coefficients, int rows,
                        int cols, int height, int width) {
    int pair = get_global_id(0), row = get_global_id(1);
    size_t start = ((size_t)get_global_id(2) * rows + row) * cols;
    if (row < height) lift(halfway + start, coefficients + start, 1, width, pair);
}
