// The tuned variant for GPUs: a work-group for each tile, and many cells in each work-item's
// registers, so that a value read from local memory serves 4 or 8 updates.
//
// A group is SIDE x SIDE. A work-item owns ROWS rows, SIDE apart, and in each row QUADS vectors of
// four cells, also SIDE apart. A larger BLOCK moves fewer bytes for each update, but gives fewer
// groups and a longer serial first phase. DEPTH pivots are staged at a time.
//
// Once the pivot tile is closed, the cross is a plain min-plus product too, and shares the bulk's
// code.

typedef DIST4 quad;

#define ROWS (4 * QUADS)
#define SIDE (BLOCK / ROWS)
#define GROUP __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
#define EACH_CELL                                   \
    _Pragma("unroll") for (int r = 0; r < ROWS; r++) \
    _Pragma("unroll") for (int q = 0; q < QUADS; q++)
#define OWN(tile) ((__global quad *)((tile) + (size_t)(y + r * SIDE) * n))[x + q * SIDE]

// One spare vector a row keeps neighbouring rows in different banks.
#define TO_PITCH (DEPTH / 4 + 1)

__kernel GROUP void diagonal(__global dist *d, int n, int pivot) {
    // Two copies, used in turn, so that a step needs one barrier.
    __local quad pivot_row[2][BLOCK / 4];
    __local dist pivot_column[2][BLOCK];
    int x = get_local_id(0), y = get_local_id(1);
    __global dist *tile = TILE(d, n, pivot, pivot);
    quad best[ROWS][QUADS];
    EACH_CELL best[r][q] = OWN(tile);

    // Unrolling by slot lets the compiler see which register holds the pivot.
#pragma unroll
    for (int slot = 0; slot < ROWS; slot++) {
        for (int step = 0; step < SIDE; step++) {
            int k = slot * SIDE + step, turn = k & 1;
            if (y == step) {
#pragma unroll
                for (int q = 0; q < QUADS; q++) pivot_row[turn][x + q * SIDE] = best[slot][q];
            }
            if (x == k / 4 % SIDE) {
#pragma unroll
                for (int r = 0; r < ROWS; r++) {
                    quad held = best[r][slot / 4];
                    pivot_column[turn][y + r * SIDE] =
                        k & 2 ? (k & 1 ? held.w : held.z) : (k & 1 ? held.y : held.x);
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            EACH_CELL best[r][q] =
                min(best[r][q], pivot_column[turn][y + r * SIDE] + pivot_row[turn][x + q * SIDE]);
        }
    }
    EACH_CELL OWN(tile) = best[r][q];
}

void min_plus(__global dist *d, int n, int pivot, int2 position, __local quad *to_staged,
              __local quad *from_staged) {
    int x = get_local_id(0), y = get_local_id(1), item = y * SIDE + x;
    __global dist *tile = TILE(d, n, position.x, position.y);
    __global const dist *to_pivot = TILE(d, n, position.x, pivot);
    __global const dist *from_pivot = TILE(d, n, pivot, position.y);
    quad best[ROWS][QUADS];
    EACH_CELL best[r][q] = OWN(tile);

    for (int first = 0; first < BLOCK; first += DEPTH) {
#pragma unroll
        for (int done = 0; done < BLOCK * DEPTH / 4; done += SIDE * SIDE) {
            int i = done + item;
            if (BLOCK * DEPTH / 4 % (SIDE * SIDE) == 0 || i < BLOCK * DEPTH / 4) {
                int row = i / (DEPTH / 4), along = i % (DEPTH / 4), k = first + i / (BLOCK / 4);
                to_staged[row * TO_PITCH + along] =
                    ((__global const quad *)(to_pivot + (size_t)row * n + first))[along];
                from_staged[i] = ((__global const quad *)(from_pivot + (size_t)k * n))[i % (BLOCK / 4)];
            }
        }
        // The global fence orders these reads before the cross overwrites its own operand.
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        for (int k = 0; k < DEPTH / 4; k++) {
            quad from[4][QUADS];
#pragma unroll
            for (int i = 0; i < 4 * QUADS; i++)
                from[i % 4][i / 4] = from_staged[(4 * k + i % 4) * (BLOCK / 4) + x + i / 4 * SIDE];
            EACH_CELL {
                quad to = to_staged[(y + r * SIDE) * TO_PITCH + k];
                best[r][q] = min(best[r][q], to.x + from[0][q]);
                best[r][q] = min(best[r][q], to.y + from[1][q]);
                best[r][q] = min(best[r][q], to.z + from[2][q]);
                best[r][q] = min(best[r][q], to.w + from[3][q]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    EACH_CELL OWN(tile) = best[r][q];
}

__kernel GROUP void cross_phase(__global dist *d, int n, int pivot) {
    __local quad to_staged[BLOCK * TO_PITCH], from_staged[DEPTH * BLOCK / 4];
    min_plus(d, n, pivot, cross_tile(pivot), to_staged, from_staged);
}

__kernel GROUP void bulk(__global dist *d, int n, int pivot) {
    __local quad to_staged[BLOCK * TO_PITCH], from_staged[DEPTH * BLOCK / 4];
    min_plus(d, n, pivot, bulk_tile(pivot), to_staged, from_staged);
}
