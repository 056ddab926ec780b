// The scheme and the layout of baseline.cl, arranged for the memory system.
//
// The first stage works out the time step itself, which saves a pass over the state. A boundary
// face gathers the cell's own state and discards it, so no load waits for a branch and all four
// neighbours are fetched at once. Stages take turns to run backwards, so that each starts on the
// cells that the one before left in the cache.

#define VARIABLES 5
#define FACES 4
#define WALL (-1)
#define FAR_FIELD (-2)
// Pressure 1 and density GAMMA make the speed of sound 1.
#define FAR_ENERGY (1.0f / (GAMMA - 1.0f) + 0.5f * GAMMA * MACH * MACH)

typedef struct {
    float conserved[VARIABLES];
    float u, v, w, pressure;
    float wave_speed;  // of the flow plus that of sound
} Gas;

void derive(Gas *gas) {
    float volume = 1.0f / gas->conserved[0];
    float u = gas->conserved[1] * volume, v = gas->conserved[2] * volume;
    float w = gas->conserved[3] * volume, speed_squared = u * u + v * v + w * w;
    gas->u = u, gas->v = v, gas->w = w;
    gas->pressure = (GAMMA - 1.0f) * (gas->conserved[4] - 0.5f * gas->conserved[0] * speed_squared);
    gas->wave_speed = sqrt(speed_squared) + sqrt(GAMMA * gas->pressure * volume);
}

// One side's flux through a face whose normal is (x, y, z). Nothing is swept through a wall.
void add_flux(float *outflow, const Gas *gas, float x, float y, float z, bool is_wall) {
    float swept = is_wall ? 0.0f : gas->u * x + gas->v * y + gas->w * z;
    outflow[0] += gas->conserved[0] * swept;
    outflow[1] += gas->conserved[1] * swept + gas->pressure * x;
    outflow[2] += gas->conserved[2] * swept + gas->pressure * y;
    outflow[3] += gas->conserved[3] * swept + gas->pressure * z;
    outflow[4] += (gas->conserved[4] + gas->pressure) * swept;
}

// Twice the net outflow of a cell.
__attribute__((always_inline))
void gather_outflow(float *outflow, Gas *inside, __global const int *neighbours,
                    __global const float *normals, __global const float *current, int cell, int n) {
    const float far[VARIABLES] = {GAMMA, GAMMA * MACH, 0.0f, 0.0f, FAR_ENERGY};
    int other[FACES];
    float normal[3 * FACES];
    Gas outside[FACES];
#pragma unroll
    for (int face = 0; face < FACES; face++) other[face] = neighbours[face * n + cell];
#pragma unroll
    for (int i = 0; i < 3 * FACES; i++) normal[i] = normals[i * n + cell];
#pragma unroll
    for (int i = 0; i < VARIABLES; i++) {
        outflow[i] = 0.0f;
        inside->conserved[i] = current[i * n + cell];
#pragma unroll
        for (int face = 0; face < FACES; face++) {
            float found = current[i * n + (other[face] < 0 ? cell : other[face])];
            outside[face].conserved[i] = other[face] == FAR_FIELD ? far[i] : found;
        }
    }
    derive(inside);
#pragma unroll
    for (int face = 0; face < FACES; face++) {
        float x = normal[3 * face], y = normal[3 * face + 1], z = normal[3 * face + 2];
        derive(outside + face);
        add_flux(outflow, inside, x, y, z, other[face] == WALL);
        add_flux(outflow, outside + face, x, y, z, other[face] == WALL);
        float area = other[face] < 0 ? 0.0f : sqrt(x * x + y * y + z * z);
        float damping = SMOOTHING * area * (inside->wave_speed + outside[face].wave_speed);
#pragma unroll
        for (int i = 0; i < VARIABLES; i++)
            outflow[i] += damping * (inside->conserved[i] - outside[face].conserved[i]);
    }
}

int own_cell(int backwards) {
    int group = backwards ? get_num_groups(0) - 1 - get_group_id(0) : get_group_id(0);
    return group * get_local_size(0) + get_local_id(0);
}

// `factors` gets each cell's own time step, divided by its volume.
__kernel void first_stage(__global const int *restrict neighbours,
                          __global const float *restrict normals, __global float *restrict factors,
                          __global const float *restrict volumes,
                          __global const float *restrict start, __global float *restrict next,
                          float weight, int n, int backwards) {
    int cell = own_cell(backwards);
    if (cell >= n) return;
    Gas inside;
    float outflow[VARIABLES], volume = volumes[cell];
    gather_outflow(outflow, &inside, neighbours, normals, start, cell, n);
    float factor = factors[cell] = COURANT / (sqrt(volume) * inside.wave_speed);
#pragma unroll
    for (int i = 0; i < VARIABLES; i++)
        next[i * n + cell] = inside.conserved[i] - 0.5f * weight * factor * outflow[i];
}

// `next` may be `start`, of which a work-item reads only its own cell, but never `current`.
__kernel void later_stage(__global const int *restrict neighbours,
                          __global const float *restrict normals,
                          __global const float *restrict factors, __global const float *start,
                          __global const float *restrict current, __global float *next,
                          float weight, int n, int backwards) {
    int cell = own_cell(backwards);
    if (cell >= n) return;
    Gas inside;
    float outflow[VARIABLES], before[VARIABLES], factor = factors[cell];
#pragma unroll
    for (int i = 0; i < VARIABLES; i++) before[i] = start[i * n + cell];
    gather_outflow(outflow, &inside, neighbours, normals, current, cell, n);
#pragma unroll
    for (int i = 0; i < VARIABLES; i++)
        next[i * n + cell] = before[i] - 0.5f * weight * factor * outflow[i];
}
