// Counts episodes as baseline.cl does, which this follows, but reads the stream once for 32 of them.
//
// A work-group takes a stretch of the stream, TILE events at a time, and has a bit for each episode.
//  1. Each event looks up the episodes that it could close. It keeps those whose last type but one
//     occurs at about the right time before it. Few are left, and they are queued.
//  2. The baseline's state machine decides on each of those.
//  3. A work-item for each episode chooses the occurrences that do not overlap.
//
// The choice depends on where the last occurrence before the stretch ended. It is guessed from LEAD
// events before, and `merge_stretches` counts a stretch again where the guess made a difference.

#define BATCH 32
#define SLOTS 256     // types share the tables' entries, which only lets more through the sieve
#define MOST_BACK 32  // events that the sieve looks back at before it gives the benefit of the doubt
#define AT_ONCE 4     // of those, how many it loads together

// It holds if the last occurrence before it ended at `from` or later, and before `until`.
typedef struct __attribute__((aligned(16))) {
    int count, last_end;
    int from, until;
} claim;

claim empty_claim(int last_end) {
    claim empty = {0, last_end, -1, INT_MAX};
    return empty;
}

bool holds(claim found, int last_end) { return found.from <= last_end && last_end < found.until; }

// Takes in an occurrence, which ends after all before it.
claim offered(claim found, int start, int end) {
    if (start > found.last_end) {
        if (found.count++ == 0) found.until = start;
        found.last_end = end;
    } else if (found.count == 0) {
        found.from = max(found.from, start);
    }
    return found;
}

claim joined(claim found, claim next) {
    if (found.count == 0) {
        found.from = max(found.from, next.from);
        found.until = next.until;
    }
    if (next.count) found.last_end = next.last_end;
    found.count += next.count;
    return found;
}

int last_of(__global const int *episode) {
    int last = 0;
    while (last < LONGEST - 1 && episode[last + 1] >= 0) last++;
    return last;
}

int lowest_bit(uint bits) { return popcount(~bits & (bits - 1)); }

// `claims` has a row of `stretches` for each episode.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void count_stretches(__global claim *claims, __global const ushort *types,
                     __global const long *ticks, __global const int *all_episodes,
                     __global const long *intervals, int length, int episode_count, int stretch,
                     int stretches) {
    __local uint closed_by[SLOTS], prepared_by[SLOTS], singles, gaps;
    __local uint suspects[TILE], ends[TILE / 32][BATCH];
    __local ushort queue[TILE];
    __local int lasts[BATCH], queued;
    __local claim found[BATCH];
    int item = get_local_id(0), batches = (episode_count + BATCH - 1) / BATCH;
    int index = get_group_id(0) / batches, first_episode = get_group_id(0) % batches * BATCH;
    int batch = min(BATCH, episode_count - first_episode);
    int begin = index * stretch, stop = min(length, begin + stretch);
    __global const int *episodes = all_episodes + first_episode * LONGEST;

    for (int slot = item; slot < SLOTS; slot += GROUP) closed_by[slot] = prepared_by[slot] = 0;
    for (int k = item; k < TILE / 32 * BATCH; k += GROUP) ends[k / BATCH][k % BATCH] = 0;
    if (item == 0) singles = gaps = queued = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int e = item; e < batch; e += GROUP) {
        __global const int *episode = episodes + e * LONGEST;
        int last = lasts[e] = last_of(episode);
        found[e] = empty_claim(-1);
        atomic_or(closed_by + episode[last] % SLOTS, 1u << e);
        if (last) {
            atomic_or(prepared_by + episode[last - 1] % SLOTS, 1u << e);
            atomic_or(&gaps, 1u << (last - 1));
        } else {
            atomic_or(&singles, 1u << e);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    // An interval that takes in every episode's last one.
    long low = LONG_MAX / 2, high = -1;
    for (uint bits = gaps; bits; bits &= bits - 1) {
        low = min(low, intervals[2 * lowest_bit(bits)]);
        high = max(high, intervals[2 * lowest_bit(bits) + 1]);
    }

    for (int base = max(0, begin - LEAD); base < stop; base += TILE) {
        for (int end = base + item; end < min(stop, base + TILE); end += GROUP) {
            uint closed = closed_by[types[end] % SLOTS], prepared = singles;
            long now = ticks[end], earliest = now - high, latest = now - low;
            if (!closed) continue;
            if (end < MOST_BACK) {
                prepared = ~0u;
            } else {
                long then = now;
                for (int back = 0; back < MOST_BACK && then >= earliest; back += AT_ONCE) {
#pragma unroll
                    for (int k = 1; k <= AT_ONCE; k++) {
                        then = (ticks + end - back)[-k];
                        uint bits = prepared_by[(types + end - back)[-k] % SLOTS];
                        prepared |= (then >= earliest) & (then <= latest) ? bits : 0;
                    }
                }
                if (then >= earliest) prepared = ~0u;
            }
            if (closed & prepared) {
                int place = atomic_inc(&queued);
                queue[place] = end - base;
                suspects[place] = closed & prepared;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int place = item; place < queued; place += GROUP) {
            int offset = queue[place], end = base + offset;
            for (uint bits = suspects[place]; bits; bits &= bits - 1) {
                int e = lowest_bit(bits), last = lasts[e];
                __global const int *episode = episodes + e * LONGEST;
                if (types[end] == episode[last] &&
                    latest_start(types, ticks, episode, intervals, last, end) >= 0)
                    atomic_or(&ends[offset / 32][e], 1u << offset % 32);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        if (item == 0) queued = 0;
        for (int e = item; e < batch; e += GROUP) {
            claim own = found[e];
            uint bits = 0;
            for (int word = -1;; bits &= bits - 1) {
                while (!bits && ++word < TILE / 32) bits = ends[word][e];
                if (!bits) break;
                ends[word][e] = 0;
                int end = base + 32 * word + lowest_bit(bits);
                __global const int *episode = episodes + e * LONGEST;
                int start = latest_start(types, ticks, episode, intervals, lasts[e], end);
                own = offered(own, start, end);
                if (end < begin) own = empty_claim(own.last_end);
            }
            found[e] = own;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int e = item; e < batch; e += GROUP)
        claims[(long)(first_episode + e) * stretches + index] = found[e];
}

// Adds the stretches from `first` up to `stop` to `sum`. Unless `is_known`, nothing is known of what
// came before them, and the sum takes over the condition of the first that counts something.
claim summed(claim sum, bool is_known, __global const claim *claims, int first, int stop,
             __global const ushort *types, __global const long *ticks, __global const int *episode,
             __global const long *intervals, int length, int stretch) {
    for (int index = first; index < stop; index++) {
        claim next = claims[index];
        if ((is_known || sum.count) && !holds(next, sum.last_end)) {
            tally again =
                count_chunk(types, ticks, episode, intervals, length, stretch, index, sum.last_end);
            next.count = again.count;
            next.last_end = again.last_end;
        }
        sum = joined(sum, next);
    }
    return sum;
}

// A work-group for each episode. Each work-item sums a run of stretches, and the first sums those.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void merge_stretches(__global int *counts, __global const claim *all_claims,
                     __global const ushort *types, __global const long *ticks,
                     __global const int *episodes, __global const long *intervals, int length,
                     int episode_count, int stretch, int stretches) {
    __local claim runs[GROUP];
    __global const claim *claims = all_claims + get_group_id(0) * stretches;
    __global const int *episode = episodes + get_group_id(0) * LONGEST;
    int item = get_local_id(0), each = (stretches + GROUP - 1) / GROUP;
    runs[item] = summed(empty_claim(-1), item == 0, claims, item * each,
                        min(stretches, (item + 1) * each), types, ticks, episode, intervals, length,
                        stretch);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item > 0) return;

    claim sum = runs[0];
    for (int run = 1; run * each < stretches; run++) {
        if (holds(runs[run], sum.last_end))
            sum = joined(sum, runs[run]);
        else
            sum = summed(sum, true, claims, run * each, min(stretches, (run + 1) * each), types,
                         ticks, episode, intervals, length, stretch);
    }
    counts[get_group_id(0)] = sum.count;
}
