// Many rounds of tuned_gpu.cl in one launch, which ends after the first that moves no centroid.
//
// The tasks of all rounds stand in one line: a round's parts, then its centroids' elements, then
// the next round's parts. A group draws a ticket for the next task, and waits until the steps
// before that one are done. All earlier tickets are held by groups that are running, so the wait
// ends however few groups the device holds at once. It fetches its first points while it waits.
//
//   history   (round, clusters, features), the centroids after each round
//   progress  four counters, each in a cache line of its own, which start at 0

#define TICKETS 0
#define DONE 32     // tasks that are finished, and STOP
#define MOVED 64    // rounds up to the last that moved a centroid
#define GAVE_UP 96  // whether a wait ran out
#define STOP (1 << 30)
#define MOST_POLLS (1 << 24)  // several seconds
#define ELEMENTS (CLUSTERS * FEATURES)

// NVIDIA's OpenCL may confine mem_fence to the group.
void device_fence(void) {
#if USE_PTX
    asm volatile("membar.gl;" : : : "memory");
#else
    mem_fence(CLK_GLOBAL_MEM_FENCE);
#endif
}

int next_ticket(volatile __global int *progress, bool has_finished_one) {
    int ticket = atomic_inc(progress + TICKETS);
    if (has_finished_one) {
        device_fence();
        atomic_inc(progress + DONE);
    }
    return ticket;
}

// Wait until the ticket's task may begin. Returns false if the launch is over instead.
bool await_turn(volatile __global int *progress, int ticket, int parts, int rounds) {
    int tasks = parts + ELEMENTS, round = ticket / tasks;
    int before = round * tasks + (ticket % tasks < parts ? 0 : parts);
    if (round >= rounds) return false;
    int done = progress[DONE];
    for (int polls = 0; done < before && polls < MOST_POLLS; polls++) done = progress[DONE];
    device_fence();
    if (done < before) atomic_xchg(progress + GAVE_UP, 1);
    if (done >= before && done < STOP && progress[MOVED] >= round) return true;
    atomic_or(progress + DONE, STOP);
    return false;
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void run_rounds(__global const float *points, volatile __global float *centroids,
                __global int *labels, __global float *sums, __global float *history,
                volatile __global int *progress, int n, int chunk, int parts, int rounds) {
    __local Room room;
    __local Tree tree;
    __local int ticket, has_turn;
    int leads = get_local_id(0) == 0;
    if (leads) ticket = -1;
    while (true) {
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (leads) ticket = next_ticket(progress, ticket >= 0);
        barrier(CLK_LOCAL_MEM_FENCE);
        int round = ticket / (parts + ELEMENTS), task = ticket % (parts + ELEMENTS);
        int part = round % 2 ? parts - 1 - task : task;  // first those that are still cached
        if (task < parts) begin_part(&room, points, n, chunk, part);
        if (leads) has_turn = await_turn(progress, ticket, parts, rounds);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (!has_turn) break;
        if (task < parts) {
            sum_part(&room, points, centroids, labels, sums, n, chunk, part, parts);
        } else {
            int element = task - parts;
            float old = leads ? centroids[element] : 0.0f;
            float moved = mean(&tree, sums, element, parts, old);
            if (leads) centroids[element] = history[round * ELEMENTS + element] = moved;
            if (leads && moved != old) atomic_max(progress + MOVED, round + 1);
        }
    }
    await_copies();
}
