// Speckle-reducing anisotropic diffusion. An iteration is three kernels:
//
//   measure_speckle  s = variance / mean^2 over the top-left region
//   conduct          c = min(1, s (1 + s) / (s^2 + q)) at each pixel, where
//                    q = (sum(d^2) / 2 - sum(d)^2 / 16) / (the mean of the four neighbours)^2
//                    and d is a neighbour less the pixel
//   diffuse          pixel += rate * sum(c d), with the pixel's own c to the north and west,
//                    and the neighbour's to the south and east
//
// Images are (rows, cols) floats, and a neighbour beyond the edge is the pixel itself. The last
// two kernels have a work-item for each pixel. GROUP_SIZE is a power of two.

float sum_over_group(__local float *values, float mine) {
    int item = get_local_id(0);
    values[item] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
        if (item < stride) values[item] += values[item + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return values[0];
}

// One work-group. It takes the mean first, since a difference of large sums would cancel.
__kernel void measure_speckle(__global const float *image, __global float *speckle, int cols,
                              int height, int width) {
    __local float sums[GROUP_SIZE], squares[GROUP_SIZE];
    float sum = 0, square = 0;
    for (int col = get_local_id(0); col < width; col += GROUP_SIZE) {
        float column = 0;
        for (int row = 0; row < height; row++) column += image[(size_t)row * cols + col];
        sum += column;
    }
    float mean = sum_over_group(sums, sum) / (height * width);
    float inverse = mean > 0 ? 1 / mean : 0;
    for (int col = get_local_id(0); col < width; col += GROUP_SIZE) {
        float column = 0;
        for (int row = 0; row < height; row++) {
            float deviation = (image[(size_t)row * cols + col] - mean) * inverse;
            column += deviation * deviation;
        }
        square += column;
    }
    float speckle_index = sum_over_group(squares, square) / (height * width);
    if (get_local_id(0) == 0) speckle[0] = speckle_index;
}

__kernel void conduct(__global const float *image, __global const float *speckle,
                      __global float *conductance, int rows, int cols) {
    int col = get_global_id(0), row = get_global_id(1);
    if (col >= cols || row >= rows) return;
    size_t at = (size_t)row * cols + col;
    float here = image[at];
    float north = image[row > 0 ? at - cols : at], south = image[row < rows - 1 ? at + cols : at];
    float west = image[col > 0 ? at - 1 : at], east = image[col < cols - 1 ? at + 1 : at];
    float dn = north - here, ds = south - here, dw = west - here, de = east - here;
    float laplacian = dn + ds + dw + de;
    float spread = 0.5f * (dn * dn + ds * ds + dw * dw + de * de) - 0.0625f * laplacian * laplacian;
    float mean = 0.25f * (north + south + west + east);
    // q's denominator is multiplied out, so that black pixels divide nothing by zero.
    float s = speckle[0], level = mean * mean;
    float above = s * (1 + s) * level, below = s * s * level + spread;
    conductance[at] = above < below ? above / below : 1;
}

__kernel void diffuse(__global const float *image, __global const float *conductance,
                      __global float *smoothed, int rows, int cols, float rate) {
    int col = get_global_id(0), row = get_global_id(1);
    if (col >= cols || row >= rows) return;
    size_t at = (size_t)row * cols + col;
    size_t north = row > 0 ? at - cols : at, south = row < rows - 1 ? at + cols : at;
    size_t west = col > 0 ? at - 1 : at, east = col < cols - 1 ? at + 1 : at;
    float here = image[at];
    float flow = conductance[at] * (image[north] - here) + conductance[at] * (image[west] - here) +
                 conductance[south] * (image[south] - here) +
                 conductance[east] * (image[east] - here);
    smoothed[at] = here + rate * flow;
}
