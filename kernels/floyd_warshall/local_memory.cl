// Further rungs: still a work-item for each cell, with the tiles staged in local memory.
//
// Neighbouring work-items own cells of one column, so they read a staged tile a row apart. With
// rows of BLOCK words that hits few memory banks, and only one for BLOCK = 32. CONFLICT_FREE makes
// the rows an odd number of words long, which spreads the same reads over all banks.

#ifdef CONFLICT_FREE
#define PITCH (BLOCK | 1)
#else
#define PITCH BLOCK
#endif

// IN_PARTS is for the last two rungs, which cut the cross into its four arms and the bulk into its
// four quarters. A launch then covers a rectangle of tiles that starts at (top, left).
#ifdef IN_PARTS
#define PART , int top, int left
#define OWN_TILE(whole) (int2)(top + (int)get_group_id(1), left + (int)get_group_id(0))
#else
#define PART
#define OWN_TILE(whole) whole(pivot)
#endif

void stage(__local dist *staged, __global const dist *tile, int n) {
    staged[get_local_id(1) * PITCH + get_local_id(0)] = tile[get_local_id(1) * n + get_local_id(0)];
}

void store(__global dist *tile, __local const dist *staged, int n) {
    tile[get_local_id(1) * n + get_local_id(0)] = staged[get_local_id(1) * PITCH + get_local_id(0)];
}

// For a tile that is also one or both of its operands. See global_memory.cl for why one barrier
// a step is enough.
void relax_in_steps(__local dist *own, __local const dist *to_pivot, __local const dist *from_pivot) {
    int row = get_local_id(0), column = get_local_id(1);
    for (int k = 0; k < BLOCK; k++) {
        dist through = to_pivot[row * PITCH + k] + from_pivot[k * PITCH + column];
        if (through < own[row * PITCH + column]) own[row * PITCH + column] = through;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

__kernel void diagonal(__global dist *d, int n, int pivot) {
    __local dist own[BLOCK * PITCH];
    stage(own, TILE(d, n, pivot, pivot), n);
    barrier(CLK_LOCAL_MEM_FENCE);
    relax_in_steps(own, own, own);
    store(TILE(d, n, pivot, pivot), own, n);
}

__kernel void cross_phase(__global dist *d, int n, int pivot PART) {
    __local dist own[BLOCK * PITCH], closed[BLOCK * PITCH];
    int2 tile = OWN_TILE(cross_tile);
    stage(own, TILE(d, n, tile.x, tile.y), n);
    stage(closed, TILE(d, n, pivot, pivot), n);
    barrier(CLK_LOCAL_MEM_FENCE);
    bool in_row = tile.x == pivot;
    relax_in_steps(own, in_row ? closed : own, in_row ? own : closed);
    store(TILE(d, n, tile.x, tile.y), own, n);
}

__kernel void bulk(__global dist *d, int n, int pivot PART) {
    __local dist own[BLOCK * PITCH], to_pivot[BLOCK * PITCH], from_pivot[BLOCK * PITCH];
    int2 tile = OWN_TILE(bulk_tile);
    stage(own, TILE(d, n, tile.x, tile.y), n);
    stage(to_pivot, TILE(d, n, tile.x, pivot), n);
    stage(from_pivot, TILE(d, n, pivot, tile.y), n);
    barrier(CLK_LOCAL_MEM_FENCE);
    int row = get_local_id(0), column = get_local_id(1);
    dist best = own[row * PITCH + column];
    for (int k = 0; k < BLOCK; k++)
        best = min(best, to_pivot[row * PITCH + k] + from_pivot[k * PITCH + column]);
    own[row * PITCH + column] = best;
    barrier(CLK_LOCAL_MEM_FENCE);
    store(TILE(d, n, tile.x, tile.y), own, n);
}
