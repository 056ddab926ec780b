// The electrostatic potential on a molecule's surface, in the analytic approximation to the
// linearised Poisson-Boltzmann equation. At each vertex it is
//
//   scale * sum over atoms of charge * (1 / d - kappa / (1 + kappa * d') - background)
//
// where d is the atom's distance from the point `offset` along the vertex's normal, and d' from
// the point `exclusion` along it, where salt ions begin. Without SALT, kappa is zero.
//
//   atoms      (atom, x / y / z / charge)                 floats, in angstroms and e
//   surface    (vertex, x / y / z / the normal's three)   floats
//   potential  (vertex)
//
// A work-item for each vertex. All of them read the same atom at about the same time.

float squared_distance(float x, float y, float z, float4 atom) {
    float dx = x - atom.x, dy = y - atom.y, dz = z - atom.z;
    return dx * dx + dy * dy + dz * dz;
}

__kernel void sum_potential(__global const float4 *atoms, __global const float *surface,
                            __global float *potential, int natoms, int nvertices, float offset,
                            float exclusion, float kappa, float background, float scale) {
    int vertex = get_global_id(0);
    if (vertex >= nvertices) return;
    __global const float *v = surface + (size_t)vertex * 6;
    float x = v[0] + offset * v[3], y = v[1] + offset * v[4], z = v[2] + offset * v[5];
#if SALT
    float xi = v[0] + exclusion * v[3], yi = v[1] + exclusion * v[4], zi = v[2] + exclusion * v[5];
#endif
    float sum = 0;
    for (int i = 0; i < natoms; i++) {
        float4 atom = atoms[i];
        float response = rsqrt(squared_distance(x, y, z, atom)) - background;
#if SALT
        response -= kappa / (1 + kappa * sqrt(squared_distance(xi, yi, zi, atom)));
#endif
        sum += atom.w * response;
    }
    potential[vertex] = scale * sum;
}
