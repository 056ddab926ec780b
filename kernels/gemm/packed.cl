// One tile of a product of row-major matrices, for a CPU. `staged.cl` is its twin for a GPU.
//
// A group is one item, which owns TILE_M x TILE_N sums and walks along k in slices of DEPTH. It
// packs the slice of b into panels 16 columns wide, which stay in the second cache and are read in
// order. ROWS rows of a, which stay in the first cache, then pass over every panel. Their sums fill
// 12 of AVX2's 16 registers, and 8 loads feed 12 multiply-adds.
//
// SUBTRACT  Store `minuend` less the product.
//
// It needs vectors.cl, with a VECTOR_WIDTH of 16.

#define GROUP 1
#define ROWS 6
#define STAGED_FLOATS (DEPTH * TILE_N)

void pack(__local floatv *panels, __global const float *b, int pitch_b, int depths, int columns) {
    for (int depth = 0; depth < depths; depth++)
        for (int column = 0; column < columns; column += VECTOR_WIDTH)
            panels[column / VECTOR_WIDTH * depths + depth] =
                load_within(b + depth * pitch_b, column, columns);
}

// Up to ROWS rows of one panel's product go to c, added to `before` if there is one.
void multiply_panel(__global float *c, __global const float *before, __global const float *a,
                    __local const floatv *panel, int pitch_a, int pitch_c, int rows, int columns,
                    int depths) {
    floatv sums[ROWS];
    __global const float *from_a[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        sums[i] = 0.0f;
        from_a[i] = a + min(i, rows - 1) * pitch_a;
    }
#pragma unroll 4
    for (long depth = 0; depth < depths; depth++)
#pragma unroll
        for (int i = 0; i < ROWS; i++) sums[i] += from_a[i][depth] * panel[depth];
#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        if (i >= rows) break;
        floatv sum = SUBTRACT ? -sums[i] : sums[i];
        if (before) sum += load_within(before + i * pitch_c, 0, columns);
        store_within(sum, c + i * pitch_c, 0, columns);
    }
}

// The tile at [top, left] of a b, where a is m x k and b is k x n. c has b's pitch.
void multiply_tile(__global float *c, __global const float *minuend, __global const float *a,
                   __global const float *b, int pitch_a, int pitch_b, int m, int n, int k, int top,
                   int left, __local float *staged) {
    __local floatv *panels = (__local floatv *)staged;
    int bottom = min(top + TILE_M, m), columns = min(TILE_N, n - left);
    for (int slice = 0; slice < k; slice += DEPTH) {
        int depths = min(DEPTH, k - slice);
        __global const float *before = slice ? c : minuend;
        pack(panels, b + slice * pitch_b + left, pitch_b, depths, columns);
        for (int row = top; row < bottom; row += ROWS)
            for (int column = 0; column < columns; column += VECTOR_WIDTH) {
                int at = row * pitch_b + left + column;
                multiply_panel(c + at, before ? before + at : 0, a + row * pitch_a + slice,
                               panels + column / VECTOR_WIDTH * depths, pitch_a, pitch_b,
                               bottom - row, columns - column, depths);
            }
    }
}
