// Temporal data mining: counts each episode's occurrences in a stream of timed events.
//
// An episode is a list of event types. It occurs where events of those types follow each other in
// the stream, with each gap in time inside its interval. Counted are as many occurrences as can be
// chosen so that each starts after the one before has ended: always the one that ends first.
//
// That choice is serial, so it is speculated. `count_chunks` gives a work-item one episode and one
// chunk of the stream, and assumes that no earlier occurrence is in the way. `merge_chunks` adds the
// chunks up in order, and counts a chunk again where the assumption was false. Shorter chunks give
// more work-items, and a longer merge.
//
// Times are whole ticks, in order. An episode is LONGEST types, padded with -1. Interval k, a low
// and a high bound, is for the gap after an episode's event k.

typedef struct {
    int count;
    int first_start;  // where the first counted occurrence starts
    int last_end;     // where the last one ends
} tally;

// The latest event at which an occurrence that ends at `end` can start, or -1.
//
// A state machine that walks back in time. In state k it looks for the episode's event k; on a
// match it goes to k - 1, and when the interval is used up it returns to k + 1. An event that has
// failed in a state would fail again, so at[k] only ever moves back.
int latest_start(__global const ushort *types, __global const long *ticks,
                 __global const int *episode, __global const long *intervals, int last, int end) {
    int at[LONGEST];
    for (int k = 0; k <= last; k++) at[k] = end;
    int state = last - 1;
    while (state >= 0 && state < last) {
        int event = min(at[state], at[state + 1]) - 1;
        long gap = event < 0 ? 0 : ticks[at[state + 1]] - ticks[event];
        if (event < 0 || gap > intervals[2 * state + 1]) {
            state++;
        } else {
            at[state] = event;
            if (types[event] == episode[state] && gap >= intervals[2 * state]) state--;
        }
    }
    return state < 0 ? at[0] : -1;
}

// Counts the occurrences that end in one chunk and start after the event `last_end`.
tally count_chunk(__global const ushort *types, __global const long *ticks,
                  __global const int *episode, __global const long *intervals, int length,
                  int chunk, int index, int last_end) {
    int last = LONGEST - 1;
    while (episode[last] < 0) last--;
    int closing = episode[last], stop = min(length, (index + 1) * chunk);
    tally found = {0, -1, last_end};
    for (int end = index * chunk; end < stop; end++) {
        if (types[end] != closing) continue;
        int start = latest_start(types, ticks, episode, intervals, last, end);
        if (start > found.last_end) {
            if (found.count++ == 0) found.first_start = start;
            found.last_end = end;
        }
    }
    return found;
}

// Neighbouring work-items take different episodes through the same events.
__kernel void count_chunks(__global tally *tallies, __global const ushort *types,
                           __global const long *ticks, __global const int *episodes,
                           __global const long *intervals, int length, int episode_count, int chunk,
                           int chunks) {
    int item = get_global_id(0), index = item / episode_count;
    if (index >= chunks) return;
    __global const int *episode = episodes + item % episode_count * LONGEST;
    tallies[item] = count_chunk(types, ticks, episode, intervals, length, chunk, index, -1);
}

// A work-item for each episode.
__kernel void merge_chunks(__global int *counts, __global const tally *tallies,
                           __global const ushort *types, __global const long *ticks,
                           __global const int *episodes, __global const long *intervals, int length,
                           int episode_count, int chunk, int chunks) {
    int item = get_global_id(0);
    if (item >= episode_count) return;
    __global const int *episode = episodes + item * LONGEST;
    int count = 0, last_end = -1;
    for (int index = 0; index < chunks; index++) {
        tally found = tallies[index * episode_count + item];
        if (found.count == 0) continue;
        if (found.first_start <= last_end)
            found = count_chunk(types, ticks, episode, intervals, length, chunk, index, last_end);
        count += found.count;
        last_end = found.last_end;
    }
    counts[item] = count;
}
