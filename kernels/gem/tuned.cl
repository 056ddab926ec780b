// The potential of baseline.cl, with the same arrays, in eight instructions for each pair.
//
// A work-item takes VECTOR_WIDTH vertices, so one read of an atom serves that many pairs. With
// STAGED, a group first copies TILE atoms into local memory. The background is the same for every
// pair, so it is multiplied by the total charge, once. That leaves three differences, four
// multiply-adds and a reciprocal root, which is the mix that an NVIDIA card can issue at full rate.

#define TILE 512

typedef struct {
    floatv x, y, z;
} Points;

// The points that lie `reach` along the normals of this work-item's vertices.
Points along_normals(__global const float *surface, size_t first, int nvertices, float reach) {
    float x[VECTOR_WIDTH], y[VECTOR_WIDTH], z[VECTOR_WIDTH];
    for (int lane = 0; lane < VECTOR_WIDTH; lane++) {
        __global const float *v = surface + min(first + lane, (size_t)nvertices - 1) * 6;
        x[lane] = v[0] + reach * v[3];
        y[lane] = v[1] + reach * v[4];
        z[lane] = v[2] + reach * v[5];
    }
    Points points = {LOADV(x), LOADV(y), LOADV(z)};
    return points;
}

floatv squared_distances(const Points *points, float4 atom) {
    floatv dx = points->x - atom.x, dy = points->y - atom.y, dz = points->z - atom.z;
    return dx * dx + dy * dy + dz * dz;
}

floatv responses(const Points *points, const Points *ions, float kappa, float4 atom) {
    floatv response = rsqrt(squared_distances(points, atom));
#if SALT
    response -= kappa / (1.0f + kappa * sqrt(squared_distances(ions, atom)));
#endif
    return response;
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void sum_potential(__global const float4 *atoms, __global const float *surface,
                   __global float *potential, int natoms, int nvertices, float offset,
                   float exclusion, float kappa, float background, float scale) {
    size_t first = get_global_id(0) * VECTOR_WIDTH;
#if !STAGED
    if (first >= nvertices) return;
#endif
    Points points = along_normals(surface, first, nvertices, offset);
    Points ions = along_normals(surface, first, nvertices, exclusion);
    floatv sum = 0.0f;
    float charge = 0.0f;
#if STAGED
    __local float4 tile[TILE];
    __local float charges[GROUP_SIZE];
    int item = get_local_id(0);
    for (int start = 0; start < natoms; start += TILE) {
        int count = min(TILE, natoms - start);
        for (int i = item; i < count; i += GROUP_SIZE) {
            float4 atom = tile[i] = atoms[start + i];
            charge += atom.w;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll UNROLL
        for (int i = 0; i < count; i++) {
            float4 atom = tile[i];
            sum += atom.w * responses(&points, &ions, kappa, atom);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    charges[item] = charge;
    barrier(CLK_LOCAL_MEM_FENCE);
    charge = 0.0f;
    for (int i = 0; i < min(GROUP_SIZE, natoms); i++) charge += charges[i];
#else
    for (int i = 0; i < natoms; i++) {
        float4 atom = atoms[i];
        sum += atom.w * responses(&points, &ions, kappa, atom);
        charge += atom.w;
    }
#endif
    if (first < nvertices)
        store_within(scale * (sum - background * charge), potential, first, nvertices);
}
