// The first three rungs: a work-item for each cell, all in global memory. They differ only in how
// work-groups are launched.

// Within one step the pivot's row and column cannot improve, and only improvements are stored, so
// no cell is read while it is written. Steps need a barrier where the tile feeds itself.
void relax(__global dist *d, int n, int pivot, int2 tile, bool feeds_itself) {
    size_t x = get_local_id(0), y = get_local_id(1);
    __global dist *cell = TILE(d, n, tile.x, tile.y) + y * n + x;
    __global dist *to_pivot = TILE(d, n, tile.x, pivot) + y * n;
    __global dist *from_pivot = TILE(d, n, pivot, tile.y) + x;
    for (size_t k = 0; k < BLOCK; k++) {
        dist through = to_pivot[k] + from_pivot[k * n];
        if (through < *cell) *cell = through;
        if (feeds_itself) barrier(CLK_GLOBAL_MEM_FENCE);
    }
}

__kernel void diagonal(__global dist *d, int n, int pivot) {
    relax(d, n, pivot, (int2)(pivot, pivot), true);
}

#if defined(PER_TILE)  // one launch for every tile

__kernel void cross_phase(__global dist *d, int n, int pivot, int row, int column) {
    relax(d, n, pivot, (int2)(row, column), true);
}

__kernel void bulk(__global dist *d, int n, int pivot, int row, int column) {
    relax(d, n, pivot, (int2)(row, column), false);
}

#elif defined(BASELINE)  // one launch for each phase, over all tiles; those without work leave

__kernel void cross_phase(__global dist *d, int n, int pivot) {
    int2 tile = (int2)(get_group_id(1), get_group_id(0));
    if ((tile.x == pivot) != (tile.y == pivot)) relax(d, n, pivot, tile, true);
}

__kernel void bulk(__global dist *d, int n, int pivot) {
    int2 tile = (int2)(get_group_id(1), get_group_id(0));
    if (tile.x != pivot && tile.y != pivot) relax(d, n, pivot, tile, false);
}

#else  // trimmed: only the tiles that have work

__kernel void cross_phase(__global dist *d, int n, int pivot) {
    relax(d, n, pivot, cross_tile(pivot), true);
}

__kernel void bulk(__global dist *d, int n, int pivot) {
    relax(d, n, pivot, bulk_tile(pivot), false);
}

#endif
