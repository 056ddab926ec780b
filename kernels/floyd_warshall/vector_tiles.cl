// The tuned variant for CPUs: one work-item for each tile, which keeps four rows of LANES cells in
// vector registers. A larger BLOCK means fewer launches, until three tiles outgrow the L1 cache.

typedef DISTV lanes;

#define AT(tile, row, strip) ((__global lanes *)((tile) + (size_t)(row) * n))[strip]

__kernel void diagonal(__global dist *d, int n, int pivot) {
    __global dist *tile = TILE(d, n, pivot, pivot);
    for (int k = 0; k < BLOCK; k++)
        for (int row = 0; row < BLOCK; row++) {
            dist to = tile[(size_t)row * n + k];
            for (int strip = 0; strip < BLOCK / LANES; strip++)
                AT(tile, row, strip) = min(AT(tile, row, strip), to + AT(tile, k, strip));
        }
}

// Right for the cross too, where the tile is its own operand: the pivot tile is closed by then, so
// it does not matter whether a cell is read before or after it improves.
void min_plus(__global dist *d, int n, int pivot, int2 position) {
    __global dist *tile = TILE(d, n, position.x, position.y);
    __global const dist *to_pivot = TILE(d, n, position.x, pivot);
    // A packed copy: in place, the rows of a matrix whose width is a power of two evict each other.
    lanes from[BLOCK / LANES][BLOCK];
    for (int k = 0; k < BLOCK; k++)
        for (int strip = 0; strip < BLOCK / LANES; strip++)
            from[strip][k] = AT(TILE(d, n, pivot, position.y), k, strip);

    for (int row = 0; row < BLOCK; row += 4)
        for (int strip = 0; strip < BLOCK / LANES; strip++) {
            lanes best[4];
#pragma unroll
            for (int r = 0; r < 4; r++) best[r] = AT(tile, row + r, strip);
            for (int k = 0; k < BLOCK; k++) {
#pragma unroll
                for (int r = 0; r < 4; r++) {
                    lanes through = to_pivot[(size_t)(row + r) * n + k] + from[strip][k];
#ifdef __CUDACC__  // C++ cannot choose by lanes with ?:
                    best[r] = min(through, best[r]);
#else
                    best[r] = through < best[r] ? through : best[r];
#endif
                }
            }
#pragma unroll
            for (int r = 0; r < 4; r++) AT(tile, row + r, strip) = best[r];
        }
}

__kernel void cross_phase(__global dist *d, int n, int pivot) {
    min_plus(d, n, pivot, cross_tile(pivot));
}

__kernel void bulk(__global dist *d, int n, int pivot) { min_plus(d, n, pivot, bulk_tile(pivot)); }
