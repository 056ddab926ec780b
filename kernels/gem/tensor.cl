// The potential of baseline.cl without salt, for a card whose tensor cores multiply in float64.
//
// A squared distance is |p|^2 + (-2 p, 1) . (a, |a|^2), so one product of matrices gives those of 16
// vertices and 8 atoms. Its terms cancel, which float64 can afford. Points are taken from the first
// atom, so that they are no larger than the molecule.
//
// A lane has VERTICES vertices, in rows 8 apart, and two of every 8 atoms. All warps of a group have
// the same vertices, and take the atoms in turns. What limits it is the special function unit, so
// in every PLAIN_EVERY-th pair the root is found by plain arithmetic.
//
//   terms    (atoms, 4), times SHRINK. The atoms are filled up to a multiple of 8 with uncharged ones.
//   charges  (atoms), likewise

#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define WARPS (GROUP_SIZE / 32)
// It gives a double the exponent field of the float, so a shift converts it.
#define SHRINK 0x1p-896

__kernel void expand_atoms(__global const float4 *atoms, __global double *terms,
                           __global float *charges, int natoms) {
    int i = get_global_id(0);
    if (i >= (natoms + 7) / 8 * 8) return;
    float4 atom = atoms[min(i, natoms - 1)], origin = atoms[0];
    double x = (double)atom.x - origin.x, y = (double)atom.y - origin.y;
    double z = (double)atom.z - origin.z, own[4] = {x, y, z, x * x + y * y + z * z};
    for (int k = 0; k < 4; k++) terms[4 * i + k] = SHRINK * own[k];
    charges[i] = i < natoms ? atom.w : 0.0f;
}

// mma.m16n8k4: a lane gives one column of `a` in two rows, and one element of `b`. It gets two
// columns of the product in each of its rows, added to that row's `c`.
__attribute__((always_inline)) void multiply(double *d, const double *a, double b, const double *c,
                                             __local double *room) {
#if USE_PTX
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %8, %8};"
        : "=d"(d[0]), "=d"(d[1]), "=d"(d[2]), "=d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b), "d"(c[0]), "d"(c[1]));
#else
    int own = get_local_id(0), row = own & ~3, column = (own & ~31) + own % 4 * 8;
    room[own] = a[0], room[GROUP_SIZE + own] = a[1], room[2 * GROUP_SIZE + own] = b;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = 0; i < 4; i++) {
        d[i] = c[i / 2];
        for (int k = 0; k < 4; k++)
            d[i] += room[i / 2 * GROUP_SIZE + row + k] * room[2 * GROUP_SIZE + column + i % 2 * 4 + k];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

// The guess is within 3.5% of the root, and the polynomial brings that to 2^-23.
float plus_pair(float sum, float charge, double shrunk, bool is_plain) {
    float square = as_float((uint)(as_ulong(shrunk) >> 29));
    if (!is_plain) return fma(charge, rsqrt(square), sum);
    float guess = as_float(0x5f376400 - 4 * (uint)(as_ulong(shrunk) >> 32));
    float e = fma(-square * guess, guess, 1.0f);
    float factor =
        fma(fma(fma(fma(0.2752572f, e, 0.31399173f), e, 0.3749965f), e, 0.4999982f), e, 1.0f);
    return fma(charge * guess, factor, sum);
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void sum_potential(__global const float4 *atoms, __global const double *terms,
                   __global const float2 *charges, __global const float *surface,
                   __global float *potential, int natoms, int nvertices, float offset,
                   float background, float scale) {
    __local double room[USE_PTX ? 1 : 3 * GROUP_SIZE];
    __local float parts[VERTICES + 1][GROUP_SIZE];
    int item = get_local_id(0), lane = item % 32, first = get_group_id(0) * 8 * VERTICES;
    double factors[VERTICES], norms[VERTICES];
    float sums[VERTICES], charge = 0.0f;
    float4 origin = atoms[0];
#pragma unroll
    for (int v = 0; v < VERTICES; v++) {
        __global const float *at = surface + (size_t)min(first + 8 * v + lane / 4, nvertices - 1) * 6;
        double x = (double)(at[0] + offset * at[3]) - origin.x;
        double y = (double)(at[1] + offset * at[4]) - origin.y;
        double z = (double)(at[2] + offset * at[5]) - origin.z;
        factors[v] = lane % 4 == 3 ? 1.0 : -2.0 * (lane % 4 == 0 ? x : lane % 4 == 1 ? y : z);
        norms[v] = SHRINK * (x * x + y * y + z * z);
        sums[v] = 0.0f;
    }

    int blocks = (natoms + 7) / 8, block = item / 32;
    double next_term = terms[32 * min(block, blocks - 1) + lane];
    float2 next_charges = charges[4 * min(block, blocks - 1) + lane % 4];
#pragma unroll UNROLL
    for (int turn = 0; turn < blocks; turn += WARPS) {
        double term = next_term;
        float2 own = block < blocks ? next_charges : (float2)(0.0f, 0.0f);
        block += WARPS;
        next_term = terms[32 * min(block, blocks - 1) + lane];
        next_charges = charges[4 * min(block, blocks - 1) + lane % 4];
        charge += own.x + own.y;
#pragma unroll
        for (int v = 0; v < VERTICES; v += 2) {
            double squares[4];
            multiply(squares, factors + v, term, norms + v, room);
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[v + i / 2] = plus_pair(sums[v + i / 2], i % 2 ? own.y : own.x, squares[i],
                                            (2 * v + i) % PLAIN_EVERY == PLAIN_EVERY - 1);
        }
    }

#pragma unroll
    for (int v = 0; v < VERTICES; v++) parts[v][item] = sums[v] - background * charge;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = item; i < min(8 * VERTICES, nvertices - first); i += GROUP_SIZE) {
        float sum = 0.0f;
        for (int k = 0; k < 4 * WARPS; k++) sum += parts[i / 8][k / 4 * 32 + i % 8 * 4 + k % 4];
        potential[first + i] = scale * sum;
    }
}
