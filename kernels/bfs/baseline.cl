// Breadth-first search from node 0, level by level, with a work-item for each node. Node i has
// edges to the `targets` from offsets[i] up to offsets[i + 1].
//
// A level takes two launches, so that `levels` is never read by one work-item while another writes
// it. Where several work-items store to one place they all store the same value, which needs no
// atomics. The host reads `deepest` after each level, and stops once it no longer grows.

#define UNREACHED (-1)

__kernel void start_search(__global int *levels, __global unsigned char *found,
                           __global int *deepest, int n) {
    int node = get_global_id(0);
    if (node >= n) return;
    levels[node] = node == 0 ? 0 : UNREACHED;
    found[node] = 0;
    if (node == 0) *deepest = 0;
}

// The nodes of this level mark their unreached neighbours.
__kernel void expand(__global const int *offsets, __global const int *targets,
                     __global const int *levels, __global unsigned char *found, int n, int level) {
    int node = get_global_id(0);
    if (node >= n || levels[node] != level) return;
    int end = offsets[node + 1];
    for (int edge = offsets[node]; edge < end; edge++) {
        int target = targets[edge];
        if (levels[target] == UNREACHED) found[target] = 1;
    }
}

// The marked nodes become the next level.
__kernel void advance(__global int *levels, __global unsigned char *found, __global int *deepest,
                      int n, int level) {
    int node = get_global_id(0);
    if (node >= n || !found[node]) return;
    found[node] = 0;
    levels[node] = level + 1;
    *deepest = level + 1;
}
