// The potential of baseline.cl, with the same arrays, for a CPU.
//
// A work-item takes VECTOR_WIDTH vertices, one in each lane. The background is the same for every
// pair, so it is multiplied by the total charge, once.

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

__kernel void sum_potential(__global const float4 *atoms, __global const float *surface,
                            __global float *potential, int natoms, int nvertices, float offset,
                            float exclusion, float kappa, float background, float scale) {
    size_t first = get_global_id(0) * VECTOR_WIDTH;
    if (first >= nvertices) return;
    Points points = along_normals(surface, first, nvertices, offset);
    Points ions = along_normals(surface, first, nvertices, exclusion);
    floatv sum = 0.0f;
    float charge = 0.0f;
    for (int i = 0; i < natoms; i++) {
        float4 atom = atoms[i];
        sum += atom.w * responses(&points, &ions, kappa, atom);
        charge += atom.w;
    }
    store_within(scale * (sum - background * charge), potential, first, nvertices);
}
