// Exchanges among the 32 work-items of a warp, in a one-dimensional group that is a multiple of 32.
//
// With USE_PTX each is one instruction. Otherwise it goes through `room`, a word of local memory for
// each work-item, and the whole group must call it together. So code that passes on any device
// without USE_PTX does the same with it.

#if USE_PTX
#define ROOM_FOR(group_size) 1
#else
#define ROOM_FOR(group_size) (group_size)
#endif

// The `value` of another lane of this warp; `lane` counts modulo 32.
uint from_lane(uint value, int lane, __local uint *room) {
    uint theirs;
#if USE_PTX
    asm volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(theirs) : "r"(value), "r"(lane));
#else
    int own = get_local_id(0);
    room[own] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    theirs = room[(own & ~31) | (lane & 31)];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return theirs;
}

float float_from_lane(float value, int lane, __local uint *room) {
    return as_float(from_lane(as_uint(value), lane, room));
}

// A bit for each lane of this warp whose `vote` is not 0.
uint ballot(int vote, __local uint *room) {
    uint bits = 0;
#if USE_PTX
    asm volatile("{ .reg .pred p; setp.ne.s32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; }"
                 : "=r"(bits) : "r"(vote));
#else
    int own = get_local_id(0);
    room[own] = vote != 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int lane = 0; lane < 32; lane++) bits |= room[(own & ~31) | lane] << lane;
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return bits;
}
