// The Baum-Welch step of baseline.cl, in its notation, with half of its passes over the transitions.
//
// The forward and the backward recursion do not depend on each other, so step s takes alpha to time
// s and beta to time last - s together. Each step is two launches:
//
//   sweep    a group for each TILE x TILE block of A, which it reads once: the block's shares of
//            A' alpha and of A ahead. Odd steps read A backwards, to begin with what is still cached.
//   gather   a work-item for each state and direction: the sum of its shares, times the emission
//
//   alpha, beta, ahead  (time, pitch)              rows are padded to whole vectors
//   shares              (direction, block, pitch)
//   totals              (direction, group of gather)
//
// `gather` cannot know a vector's sum, so it stores the vector as it is, and whoever reads it divides.
// The groups of `sweep` and `update_transitions` are SIDE x SIDE work-items, and the others GROUP.
// ALIGNED says that every row of A starts on a whole vector.

#define GROUP (SIDE * SIDE)
#define VECTORS (TILE / SIDE / VECTOR_WIDTH)  // that a work-item reads from each of its rows
#define WHOLE(address) (*(__global const floatv *)(address))

float sum_of_lanes(floatv vector) {
#if VECTOR_WIDTH == 8
    float4 four = vector.lo + vector.hi;
#else
    float4 four = vector;
#endif
    return (four.x + four.z) + (four.y + four.w);
}

// The sum of one value from every work-item of the group.
float group_sum(__local float *partial, float value) {
#if GROUP > 1
    int item = get_local_id(0);
    partial[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = 0.0f;
    for (int k = 0; k < SIDE; k++) value += partial[k * SIDE + item % SIDE];
    barrier(CLK_LOCAL_MEM_FENCE);
    partial[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = 0.0f;
    for (int k = 0; k < SIDE; k++) value += partial[k];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    return value;
}

// TILE elements of a vector from `first` on, over the sum of its totals, and zeros past its end.
void stage(__local float *staged, __global const float *vector, __global const float *totals,
           int first, int n) {
    float total = 0.0f;
#pragma unroll 8
    for (int k = 0; k < (n + GATHERED - 1) / GATHERED; k++) total += totals[k];
    for (int k = get_local_id(0); k < TILE; k += GROUP)
        staged[k] = first + k < n ? vector[first + k] / total : 0.0f;
}

floatv transitions_at(__global const float *row, int column, int n) {
#if ALIGNED
    return WHOLE(row + min(column, n - VECTOR_WIDTH));  // what is read twice meets a zero
#else
#if SIDE == 1
    // PoCL splits vload8 into four loads, but moves a vector of this type whole.
    typedef floatv unaligned __attribute__((aligned(4)));
    if (column + VECTOR_WIDTH <= n) return *(__global const unaligned *)(row + column);
#endif
    return load_within(row, column, n);
#endif
}

// Add up what SIDE work-items found for each of TILE states.
void store_shares(__global float *shares, __local const float *found, int first, int n) {
    for (int k = get_local_id(0); k < min(TILE, n - first); k += GROUP) {
        float share = 0.0f;
        for (int other = 0; other < SIDE; other++) share += found[other * (TILE + 2) + k];
        shares[first + k] = share;
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void sweep(__global float *restrict shares, __global const float *restrict transitions,
           __global const float *restrict alpha, __global const float *restrict ahead,
           __global const float *restrict totals, int n, int pitch, int last, int step) {
    __local floatv leaving[TILE / VECTOR_WIDTH], arriving[TILE / VECTOR_WIDTH];
    __local float found[SIDE * (TILE + 2)];  // padded, so that a warp writes to 32 banks
    int x = get_local_id(0) % SIDE, y = get_local_id(0) / SIDE;
    int blocks = (n + TILE - 1) / TILE, backwards = step % 2;
    int block = backwards ? blocks * blocks - 1 - get_group_id(0) : get_group_id(0);
    int top = block / blocks * TILE, left = block % blocks * TILE;
    stage((__local float *)leaving, alpha + (size_t)(step - 1) * pitch, totals, top, n);
    stage((__local float *)arriving, ahead + (size_t)(last - step + 1) * pitch,
          totals + (n + GATHERED - 1) / GATHERED, left, n);
    barrier(CLK_LOCAL_MEM_FENCE);

    floatv columns[VECTORS], weights[VECTORS];
    for (int v = 0; v < VECTORS; v++) {
        columns[v] = 0.0f;
        weights[v] = arriving[v * SIDE + x];
    }
    int rows = min(TILE, n - top);
#pragma unroll UNROLL
    for (int k = y; k < rows; k += SIDE) {
        int i = backwards ? rows - 1 - k : k;
        __global const float *row = transitions + (size_t)(top + i) * n;
        float weight = ((__local float *)leaving)[i];
        floatv along = 0.0f;
        for (int v = 0; v < VECTORS; v++) {
            floatv chances = transitions_at(row, left + (v * SIDE + x) * VECTOR_WIDTH, n);
            columns[v] += weight * chances;
            along += chances * weights[v];
        }
        found[x * (TILE + 2) + i] = sum_of_lanes(along);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    store_shares(shares + (size_t)(blocks + left / TILE) * pitch, found, top, n);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int v = 0; v < VECTORS; v++)
        STOREV(columns[v], found + y * (TILE + 2) + (v * SIDE + x) * VECTOR_WIDTH);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_shares(shares + (size_t)(top / TILE) * pitch, found, left, n);
}

// A group for each GATHERED states, forward and then backward. Step 0 needs no sweep.
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void gather(__global float *restrict alpha, __global float *restrict beta,
            __global float *restrict ahead, __global float *restrict totals,
            __global const float *restrict shares, __global const float *restrict start,
            __global const float *restrict emissions, __global const int *restrict observations,
            int n, int pitch, int symbols, int last, int step) {
    __local float partial[GROUP];
    int groups = get_num_groups(0) / 2, is_backward = get_group_id(0) >= groups;
    int first = get_group_id(0) % groups * GATHERED, blocks = (n + TILE - 1) / TILE;
    int t = is_backward ? last - step : step;
    __global const float *emitted = emissions + observations[t];
    float total = 0.0f;
    for (int i = first + get_local_id(0); i < min(first + GATHERED, n); i += GROUP) {
        float odds = emitted[(size_t)i * symbols], sum = 0.0f;
        if (step == 0) {
            sum = is_backward ? 1.0f : start[i];
        } else {
#pragma unroll 16
            for (int k = 0; k < blocks; k++) sum += shares[(is_backward * blocks + k) * pitch + i];
        }
        size_t at = (size_t)t * pitch + i;
        if (is_backward) beta[at] = sum;
        (is_backward ? ahead : alpha)[at] = sum * odds;
        total += sum * odds;
    }
    total = group_sum(partial, total);
    if (get_local_id(0) == 0) totals[get_group_id(0)] = total;
}

// Divide a vector by its sum, which is returned, and clear its padding.
float normalise(__global float *vector, __local float *partial, int n, int pitch) {
    float sum = 0.0f;
    for (int i = get_local_id(0); i < n; i += GROUP) sum += vector[i];
    sum = group_sum(partial, sum);
    for (int i = get_local_id(0); i < pitch; i += GROUP) vector[i] = i < n ? vector[i] / sum : 0.0f;
    return sum;
}

// A group for each time: normalise alpha[t] and ahead[t], then alpha[t] /= alpha[t] . beta[t]
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void rescale(__global float *likelihoods, __global float *alpha, __global float *ahead,
             __global const float *beta, int n, int pitch) {
    __local float partial[GROUP];
    size_t row = get_group_id(0) * pitch;
    normalise(ahead + row, partial, n, pitch);
    float likelihood = normalise(alpha + row, partial, n, pitch), sum = 0.0f;
    for (int i = get_local_id(0); i < n; i += GROUP) sum += alpha[row + i] * beta[row + i];
    sum = group_sum(partial, sum);
    for (int i = get_local_id(0); i < n; i += GROUP) alpha[row + i] /= sum;
    if (get_local_id(0) == 0) likelihoods[get_group_id(0)] = likelihood;
}

// A work-item for each state. `departures` gets its expected visits before the last time.
__kernel void update_states(__global float *restrict new_start,
                            __global float *restrict new_emissions,
                            __global float *restrict departures,
                            __global const float *restrict alpha,
                            __global const float *restrict beta,
                            __global const float *restrict emissions,
                            __global const int *restrict observations, int n, int pitch,
                            int symbols, int last) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    __global float *emitted = new_emissions + i * symbols;
    for (int k = 0; k < symbols; k++) emitted[k] = 0.0f;
    float visits = 0.0f, before_last = 0.0f;
    for (size_t t = 0; t <= last; t++) {
        float chance = alpha[t * pitch + i] * beta[t * pitch + i];
        before_last = visits;
        visits += chance;
        emitted[observations[t]] += chance;
    }
    new_start[i] = alpha[i] * beta[i];
    departures[i] = before_last;
    for (int k = 0; k < symbols; k++)
        emitted[k] = visits < FEWEST_VISITS ? emissions[i * symbols + k] : emitted[k] / visits;
}

void store_transitions(floatv sums, __global float *new_row, __global const float *row,
                       float departures, int column, int n) {
    if (column >= n) return;
    floatv old = load_within(row, column, n);
    if (departures >= FEWEST_VISITS) old = old * sums / departures;
    store_within(old, new_row, column, n);
}

// The sum over time is a matrix product. A work-item keeps ROWS rows of two vectors in registers.
// Both factors run along their rows, so the group's reads meet in the cache without staging.
__kernel __attribute__((reqd_work_group_size(SIDE, SIDE, 1)))
void update_transitions(__global float *restrict new_transitions,
                        __global const float *restrict transitions,
                        __global const float *restrict departures,
                        __global const float *restrict alpha, __global const float *restrict ahead,
                        int n, int pitch, int last) {
    int top = get_global_id(1) * ROWS;
    int left = (get_group_id(0) * 2 * SIDE + get_local_id(0)) * VECTOR_WIDTH;
    int right = left + SIDE * VECTOR_WIDTH;
    if (top >= n || left >= n) return;
    __global const float *leaving = alpha + top, *arriving = ahead + pitch + left;
    int apart = right < n ? SIDE * VECTOR_WIDTH : 0;
    floatv lefts[ROWS], rights[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) lefts[r] = rights[r] = 0.0f;
#pragma unroll UNROLL
    for (int t = 0; t < last; t++, leaving += pitch, arriving += pitch) {
        floatv on_left = WHOLE(arriving), on_right = WHOLE(arriving + apart);
        float weights[ROWS];
#pragma unroll
        for (int q = 0; q < ROWS / 4; q++) vstore4(((__global const float4 *)leaving)[q], q, weights);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            lefts[r] += weights[r] * on_left;
            rights[r] += weights[r] * on_right;
        }
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        if (top + r >= n) continue;
        size_t row = (size_t)(top + r) * n;
        float visits = departures[top + r];
        store_transitions(lefts[r], new_transitions + row, transitions + row, visits, left, n);
        store_transitions(rights[r], new_transitions + row, transitions + row, visits, right, n);
    }
}
