// The potential of baseline.cl, with the same arrays, for a GPU: eight instructions for each pair.
//
// A work-item takes VERTICES vertices, so one read of an atom from local memory serves that many
// pairs. OWNERS work-items have different vertices, and the rest of the group have the same ones but
// other slices of the atoms. So groups are short, and they end together on all multiprocessors. The
// background is the same for every pair, and is multiplied by the total charge.
//
// An NVIDIA card takes a reciprocal root in every eighth cycle, so they must be spread evenly, but
// compilers bunch them. So a pair's distance, root and sum are each an atom apart, and each squared
// distance is added to the root from LAG pairs before, which costs no instruction. Lengths are
// multiplied by ZOOM, which puts that root far below its rounding.

#define SLICES (GROUP_SIZE / OWNERS)
#define STRIDE (SLICES * UNROLL)  // atoms in one turn of the inner loop; it divides TILE
#define ZOOM 0x1p16f

float4 along_normal(__global const float *vertex, float reach) {
    float x = vertex[0] + reach * vertex[3], y = vertex[1] + reach * vertex[4];
    return ZOOM * (float4)(x, y, vertex[2] + reach * vertex[5], 0.0f);
}

float squared_distance(float4 point, float4 atom, float start) {
    float dx = point.x - atom.x, dy = point.y - atom.y, dz = point.z - atom.z;
    return fma(dz, dz, fma(dy, dy, fma(dx, dx, start)));
}

// Copy `count` atoms, and fill up the last stride with uncharged ones. Returns the charge copied.
float stage(__local float4 *tile, __global const float4 *atoms, int count) {
    float charge = 0.0f;
#pragma unroll 8
    for (int i = get_local_id(0); i < (count + STRIDE - 1) / STRIDE * STRIDE; i += GROUP_SIZE) {
        float4 atom = atoms[min(i, count - 1)];
        float own = i < count ? atom.w : 0.0f;
        tile[i] = (float4)(ZOOM * atom.x, ZOOM * atom.y, ZOOM * atom.z, own);
        charge += own;
    }
    return charge;
}

// The sum of `value` over the work-items first, first + step and so on.
float sum_over(__local float *room, float value, int first, int step) {
    room[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0.0f;
    for (int i = first; i < GROUP_SIZE; i += step) sum += room[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    return sum;
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void sum_potential(__global const float4 *atoms, __global const float *surface,
                   __global float *potential, int natoms, int nvertices, float offset,
                   float exclusion, float kappa, float background, float scale) {
    __local float4 tile[TILE];
    int owner = get_local_id(0) % OWNERS, slice = get_local_id(0) / OWNERS;
    int first = get_group_id(0) * OWNERS * VERTICES + owner;
    float4 points[VERTICES], ions[VERTICES];
    float squares[VERTICES], roots[VERTICES], sums[VERTICES];
    float charge = 0.0f, charge_of_squares = 0.0f, charge_of_roots = 0.0f;
#pragma unroll
    for (int k = 0; k < VERTICES; k++) {
        __global const float *vertex = surface + (size_t)min(first + k * OWNERS, nvertices - 1) * 6;
        points[k] = along_normal(vertex, offset);
        ions[k] = along_normal(vertex, exclusion);
        sums[k] = roots[k] = 0.0f;
        squares[k] = FLT_MAX;
    }
    kappa /= ZOOM;

    for (int start = 0; start < natoms; start += TILE) {
        int count = min(TILE, natoms - start);
        charge += stage(tile, atoms + start, count);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
        for (int i = slice; i < count; i += STRIDE) {
#pragma unroll
            for (int u = 0; u < UNROLL; u++) {
                float4 atom = tile[i + u * SLICES];
#pragma unroll
                for (int k = 0; k < VERTICES; k++) {
                    sums[k] += charge_of_roots * roots[k];
                    roots[k] = rsqrt(squares[k]);
                    float lagging = roots[(k + VERTICES - LAG) % VERTICES];
                    squares[k] = squared_distance(points[k], atom, lagging);
#if SALT
                    float screened = sqrt(squared_distance(ions[k], atom, 0.0f));
                    sums[k] -= atom.w * kappa / (1.0f + kappa * screened);
#endif
                }
                charge_of_roots = charge_of_squares;
                charge_of_squares = atom.w;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    __local float *room = (__local float *)tile;
    charge = sum_over(room, charge, 0, 1);
#pragma unroll
    for (int k = 0; k < VERTICES; k++) {
        sums[k] += charge_of_roots * roots[k] + charge_of_squares * rsqrt(squares[k]);
        float sum = sum_over(room, sums[k], owner, OWNERS);
        if (slice == 0 && first + k * OWNERS < nvertices)
            potential[first + k * OWNERS] = scale * (ZOOM * sum - background * charge);
    }
}
