// Breadth-first search from node 0 with a bit for each node, and one launch for each level.
//
// Every edge costs a look at a random node, so the set of known nodes is kept small enough for the
// caches. A launch reads `known` and adds to `next`, and the two then change places. The frontier is
// what is known but not yet `expanded`. A group takes WORDS words of it and lists their nodes in
// local memory, so that all its work-items have a node, and neighbouring ones read nearby edges.
//
// With CHEAP_ATOMICS, marking a node costs little more than looking whether it is known. So while
// most of a group's own nodes are unknown, it expects the same of their neighbours, and just marks.
//
// `targets` is read in aligned fours, and padded to suit. A launch with an empty frontier changes
// nothing, so the host may queue several levels before it reads `deepest`.

#define UNREACHED (-1)
#define BITS 32
// Eight of a node's edges are under way at once: a pair of work-items takes four each, or one takes
// them all.
#define TEAM (GROUP_SIZE % 2 ? 1 : 2)
#define FOURS (2 / TEAM)

// A work-item for every four nodes.
__kernel void clear_search(__global int *levels, __global uint *known, __global uint *next,
                           __global uint *expanded, int n) {
    int item = get_global_id(0);
    if (4 * item + 4 <= n) ((__global int4 *)levels)[item] = (int4)(UNREACHED);
    else for (int node = 4 * item; node < n; node++) levels[node] = UNREACHED;
    if (item <= (n - 1) / BITS) {
        known[item] = item == 0;
        next[item] = expanded[item] = 0;
    }
}

void follow_edges(uint first, uint end, int member, bool looks, __global const int4 *targets,
                  __global const uint *known, __global uint *next) {
    for (uint edge = (first / 4 + member) * 4; edge < end; edge += 4 * FOURS * TEAM) {
        uint target[4 * FOURS], word[4 * FOURS];
#pragma unroll
        for (int k = 0; k < 4 * FOURS; k += 4) {
            int4 four = 0;
            if (edge + k < end) four = targets[(edge + k) / 4];
            target[k] = four.x, target[k + 1] = four.y, target[k + 2] = four.z, target[k + 3] = four.w;
        }
#pragma unroll
        for (int k = 0; k < 4 * FOURS; k++) {
            bool is_own = edge + k >= first && edge + k < end;
            word[k] = is_own ? 0 : ~0u;
            if (is_own && looks) word[k] = known[target[k] / BITS];
        }
#pragma unroll
        for (int k = 0; k < 4 * FOURS; k++) {
            uint bit = 1u << target[k] % BITS;
            if (!(word[k] & bit)) atomic_or(next + target[k] / BITS, bit);
        }
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void expand_level(__global const int *restrict offsets, __global const int4 *restrict targets,
                  __global const uint *restrict known, __global uint *next,
                  __global uint *restrict expanded, __global int *restrict levels,
                  __global int *deepest, int words, int level) {
    __local ushort frontier[WORDS * BITS];
    __local int listed, reached;
    int item = get_local_id(0), origin = get_group_id(0) * WORDS;
    if (item == 0) listed = reached = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int word = item; word < min(WORDS, words - origin); word += GROUP_SIZE) {
        uint all = known[origin + word], fresh = all & ~expanded[origin + word];
        if (CHEAP_ATOMICS && all) atomic_add(&reached, (int)popcount(all));
        if (!fresh) continue;
        expanded[origin + word] = all;
        atomic_or(next + origin + word, fresh);
        for (int place = atomic_add(&listed, (int)popcount(fresh)); fresh; fresh &= fresh - 1)
            frontier[place++] = word * BITS + popcount(~fresh & (fresh - 1));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    int nodes = listed, member = item % TEAM;
    bool looks = !CHEAP_ATOMICS || reached >= WORDS * BITS / 2;
    if (item == 0 && nodes > 0) *deepest = level;
    for (int place = item / TEAM; place < nodes; place += GROUP_SIZE / TEAM) {
        int node = origin * BITS + frontier[place];
        if (member == 0) levels[node] = level;
        follow_edges(offsets[node], offsets[node + 1], member, looks, targets, known, next);
    }
}
