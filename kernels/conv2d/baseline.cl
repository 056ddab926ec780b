// A SIZE x SIZE filter slid over an image, unflipped, with zeros beyond the image's edges.
//
// The image is row-major with its CHANNELS interleaved, so a row holds `width` = cols x CHANNELS
// values and a value's neighbours are CHANNELS apart. A work-item for each value.

__kernel void conv2d(__global float *restrict filtered, __global const float *restrict image,
                     __global const float *restrict weights, int rows, int width) {
    int column = get_global_id(0), row = get_global_id(1);
    if (row >= rows || column >= width) return;
    float sum = 0.0f;
    for (int i = 0; i < SIZE; i++) {
        for (int j = 0; j < SIZE; j++) {
            int y = row + i - SIZE / 2, x = column + (j - SIZE / 2) * CHANNELS;
            if (y >= 0 && y < rows && x >= 0 && x < width)
                sum += weights[i * SIZE + j] * image[y * width + x];
        }
    }
    filtered[row * width + column] = sum;
}
