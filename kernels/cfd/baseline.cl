// The 3-D Euler equations of an ideal gas by cell-centred finite volumes on tetrahedra, with a
// work-item for each cell.
//
// The flux through a face is the mean of the two sides' fluxes, plus an artificial viscosity that
// damps their difference. A Runge-Kutta stage subtracts a cell's net outflow from the state with
// which the time step began. Each cell gathers its own four faces, so an inner face is worked out
// twice and no two work-items write to one place.
//
// In every array the cell is the last index, so neighbouring work-items read neighbouring words:
//   a state      [variable][cell]    density, momentum along x, y and z, total energy
//   neighbours   [face][cell]        a cell, WALL or FAR_FIELD
//   normals      [face][axis][cell]  outward, and as long as the face is large

#define VARIABLES 5
#define FACES 4
#define WALL (-1)
#define FAR_FIELD (-2)

typedef struct {
    float conserved[VARIABLES];
    float u, v, w, pressure;
    float wave_speed;  // of the flow plus that of sound
} Gas;

Gas make_gas(float density, float along_x, float along_y, float along_z, float energy) {
    float u = along_x / density, v = along_y / density, w = along_z / density;
    float speed_squared = u * u + v * v + w * w;
    float pressure = (GAMMA - 1.0f) * (energy - 0.5f * density * speed_squared);
    float wave_speed = sqrt(speed_squared) + sqrt(GAMMA * pressure / density);
    Gas gas = {{density, along_x, along_y, along_z, energy}, u, v, w, pressure, wave_speed};
    return gas;
}

Gas gas_in(__global const float *state, int cell, int n) {
    __global const float *first = state + cell;
    return make_gas(first[0], first[n], first[2 * n], first[3 * n], first[4 * n]);
}

// Pressure 1 and density GAMMA make the speed of sound 1.
Gas far_gas(void) {
    float energy = 1.0f / (GAMMA - 1.0f) + 0.5f * GAMMA * MACH * MACH;
    return make_gas(GAMMA, GAMMA * MACH, 0.0f, 0.0f, energy);
}

// One side's half of the flux through a face whose normal is (x, y, z).
void add_half_flux(float *outflow, const Gas *gas, float x, float y, float z) {
    float swept = gas->u * x + gas->v * y + gas->w * z;
    outflow[0] += 0.5f * (gas->conserved[0] * swept);
    outflow[1] += 0.5f * (gas->conserved[1] * swept + gas->pressure * x);
    outflow[2] += 0.5f * (gas->conserved[2] * swept + gas->pressure * y);
    outflow[3] += 0.5f * (gas->conserved[3] * swept + gas->pressure * z);
    outflow[4] += 0.5f * ((gas->conserved[4] + gas->pressure) * swept);
}

// Each cell's own time step, divided by its volume.
__kernel void step_factors(__global const float *volumes, __global const float *state,
                           __global float *factors, int n) {
    int cell = get_global_id(0);
    if (cell >= n) return;
    Gas gas = gas_in(state, cell, n);
    factors[cell] = COURANT / (sqrt(volumes[cell]) * gas.wave_speed);
}

// `next` may be `start`, of which a work-item reads only its own cell, but never `current`.
__kernel void stage(__global const int *neighbours, __global const float *normals,
                    __global const float *factors, __global const float *start,
                    __global const float *current, __global float *next, float weight, int n) {
    int cell = get_global_id(0);
    if (cell >= n) return;
    Gas inside = gas_in(current, cell, n);
    float outflow[VARIABLES] = {0.0f, 0.0f, 0.0f, 0.0f, 0.0f};

    for (int face = 0; face < FACES; face++) {
        int other = neighbours[face * n + cell];
        __global const float *normal = normals + 3 * face * n + cell;
        float x = normal[0], y = normal[n], z = normal[2 * n];
        if (other == WALL) {  // nothing crosses it, but it pushes back
            outflow[1] += inside.pressure * x;
            outflow[2] += inside.pressure * y;
            outflow[3] += inside.pressure * z;
            continue;
        }
        Gas outside = other == FAR_FIELD ? far_gas() : gas_in(current, other, n);
        add_half_flux(outflow, &inside, x, y, z);
        add_half_flux(outflow, &outside, x, y, z);
        if (other == FAR_FIELD) continue;
        float area = sqrt(x * x + y * y + z * z);
        float damping = 0.5f * SMOOTHING * area * (inside.wave_speed + outside.wave_speed);
        for (int i = 0; i < VARIABLES; i++)
            outflow[i] += damping * (inside.conserved[i] - outside.conserved[i]);
    }

    float factor = weight * factors[cell];
    for (int i = 0; i < VARIABLES; i++)
        next[i * n + cell] = start[i * n + cell] - factor * outflow[i];
}
