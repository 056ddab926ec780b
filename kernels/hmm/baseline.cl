// One scaled Baum-Welch step for a hidden Markov model with n states and discrete symbols.
//
// With A the transitions (from, to), b(t) the emissions' column for observation t, and * taken
// element by element, the two passes are
//
//   alpha[t] = normalised(predicted[t] * b(t))    predicted[0] = start, predicted[t+1] = A' alpha[t]
//   ahead[t] = normalised(beta[t] * b(t))         beta[last] = 1,       beta[t-1] = A ahead[t]
//
// Each vector is scaled by its own sum, so none can overflow. Once alpha[t] is divided by
// alpha[t] . beta[t], the chance of state i at time t is alpha[t][i] beta[t][i], and that of a step
// from i to j is alpha[t][i] A[i][j] ahead[t+1][j]. The new model is their normalised sums over t.
//
// alpha, beta and ahead have a row of n for each time. GROUP work-items share each sum over the
// states: more suit a GPU, and one a CPU. It is a power of two.

#define SIDE 16

// The sum of one value from every work-item of the group. `partial` may be used once a kernel.
float group_sum(__local float *partial, float value) {
    int item = get_local_id(0);
    partial[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = GROUP / 2; reach > 0; reach /= 2) {
        if (item < reach) partial[item] += partial[item + reach];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return partial[0];
}

// This work-item's share of x . y
float dot_share(__global const float *x, __global const float *y, int n) {
    float sum = 0.0f;
    for (int i = get_local_id(0); i < n; i += GROUP) sum += x[i] * y[i];
    return sum;
}

// A work-group for each state. With a transposed copy, both passes read a matrix along its rows.
__kernel void prepare(__global float *transposed, __global float *alpha, __global float *beta,
                      __global const float *transitions, __global const float *start, int n,
                      int last) {
    size_t j = get_group_id(0);
    for (size_t i = get_local_id(0); i < n; i += GROUP) transposed[j * n + i] = transitions[i * n + j];
    if (get_local_id(0) == 0) {
        alpha[j] = start[j];
        beta[(size_t)last * n + j] = 1.0f;
    }
}

// One work-group: result[t] = normalised(source[t] * b(t)). The two may be the same array.
__kernel void observe(__global float *result, __global float *sums, __global const float *source,
                      __global const float *emissions, __global const int *observations, int n,
                      int symbols, int t) {
    __local float partial[GROUP];
    __global const float *emitted = emissions + observations[t];
    size_t row = (size_t)t * n;
    float share = 0.0f;
    for (size_t i = get_local_id(0); i < n; i += GROUP) share += source[row + i] * emitted[i * symbols];
    float sum = group_sum(partial, share);
    for (size_t i = get_local_id(0); i < n; i += GROUP)
        result[row + i] = source[row + i] * emitted[i * symbols] / sum;
    if (get_local_id(0) == 0) sums[t] = sum;
}

// A work-group for each row of the matrix: result[next] = matrix source[t].
__kernel void advance(__global float *result, __global const float *matrix,
                      __global const float *source, int n, int t, int next) {
    __local float partial[GROUP];
    size_t i = get_group_id(0);
    float sum = group_sum(partial, dot_share(matrix + i * n, source + (size_t)t * n, n));
    if (get_local_id(0) == 0) result[(size_t)next * n + i] = sum;
}

// A work-group for each time: alpha[t] /= alpha[t] . beta[t]
__kernel void rescale(__global float *alpha, __global const float *beta, int n) {
    __local float partial[GROUP];
    size_t row = (size_t)get_group_id(0) * n;
    float sum = group_sum(partial, dot_share(alpha + row, beta + row, n));
    for (int i = get_local_id(0); i < n; i += GROUP) alpha[row + i] /= sum;
}

// A work-item for each state. `departures` gets its expected visits before the last time.
__kernel void update_states(__global float *new_start, __global float *new_emissions,
                            __global float *departures, __global const float *alpha,
                            __global const float *beta, __global const float *emissions,
                            __global const int *observations, int n, int symbols, int last) {
    size_t i = get_global_id(0);
    if (i >= n) return;
    __global float *emitted = new_emissions + i * symbols;
    for (int k = 0; k < symbols; k++) emitted[k] = 0.0f;
    float visits = 0.0f;
    for (int t = 0; t <= last; t++) {
        float chance = alpha[(size_t)t * n + i] * beta[(size_t)t * n + i];
        if (t == 0) new_start[i] = chance;
        if (t == last) departures[i] = visits;
        visits += chance;
        emitted[observations[t]] += chance;
    }
    for (int k = 0; k < symbols; k++)
        emitted[k] = visits < FEWEST_VISITS ? emissions[i * symbols + k] : emitted[k] / visits;
}

// A work-item for each transition. The sum over time is a matrix product, staged in square tiles.
__kernel void update_transitions(__global float *new_transitions, __global const float *transitions,
                                 __global const float *departures, __global const float *alpha,
                                 __global const float *ahead, int n, int last) {
    __local float leaving[SIDE][SIDE], arriving[SIDE][SIDE];
    int x = get_local_id(0), y = get_local_id(1);
    int j = get_global_id(0), i = get_global_id(1), staged_i = get_group_id(1) * SIDE + x;
    float sum = 0.0f;
    for (int first = 0; first < last; first += SIDE) {
        int t = first + y;
        leaving[y][x] = t < last && staged_i < n ? alpha[(size_t)t * n + staged_i] : 0.0f;
        arriving[y][x] = t < last && j < n ? ahead[(size_t)(t + 1) * n + j] : 0.0f;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < SIDE; k++) sum += leaving[k][y] * arriving[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (i >= n || j >= n) return;
    size_t cell = (size_t)i * n + j;
    float old = transitions[cell];
    new_transitions[cell] = departures[i] < FEWEST_VISITS ? old : old * sum / departures[i];
}
