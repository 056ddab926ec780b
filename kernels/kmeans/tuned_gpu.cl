// Lloyd's k-means for a GPU, reading each point once a round.
//
//   sum_part  a group takes a part of the points, GROUP_SIZE at a time, through local memory. A
//             work-item labels one point. Then each warp adds its 32 points to its own sums, with a
//             lane for each feature. A warp gets `chunk` points, so a part has WARPS times as many.
//   mean      a group for each cluster and feature: the parts' sums over their counts
//
//   sums  (clusters, features + 1, parts), where the last column counts the points
//
// As in baseline.cl, every sum has a fixed order, so the same labels give the same centroids.
// The two steps are kernels of their own or, with RESIDENT, tasks of the kernel in rounds.cl.

#define WARPS (GROUP_SIZE / 32)
#define COLUMNS (FEATURES + 1)
#define QUADS ((FEATURES + 3) / 4)
// Lanes that read a point each meet in no bank if points are an odd number of reads apart.
#define PITCH (FEATURES % 8 ? FEATURES : FEATURES + 4)

// What groups tell each other within a launch must not come from a multiprocessor's own cache.
#if RESIDENT
#define SHARED volatile __global
#else
#define SHARED __global
#endif

typedef struct {
    float4 tile[GROUP_SIZE * ((PITCH + 3) / 4)];
    float4 centroids[CLUSTERS][QUADS];
    int4 rows[GROUP_SIZE / 4];  // where in `sums` each point belongs
    float sums[WARPS][(CLUSTERS + 1) * COLUMNS];  // the last row takes what is past the end
} Room;

typedef struct {
    float totals[GROUP_SIZE];
    int counts[GROUP_SIZE];
} Tree;

void stage_points(__local Room *room, __global const float *points, int count) {
    int item = get_local_id(0);
    if (count < GROUP_SIZE) {
        __local float *tile = (__local float *)room->tile;
        for (int i = item; i < GROUP_SIZE * FEATURES; i += GROUP_SIZE)
            tile[i / FEATURES * PITCH + i % FEATURES] = i < count * FEATURES ? points[i] : 0.0f;
        return;
    }
    float4 quads[QUADS];
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        int i = q * GROUP_SIZE + item;
        quads[q] = ((__global const float4 *)points)[min(i, GROUP_SIZE * FEATURES / 4 - 1)];
    }
#pragma unroll
    for (int q = 0; q < QUADS; q++) {
        int i = q * GROUP_SIZE + item;
        room->tile[PITCH > FEATURES ? i + i / QUADS : i] = quads[q];
    }
}

int nearest_centroid(__local const Room *room) {
    __local const float *staged = (__local const float *)room->tile + get_local_id(0) * PITCH;
    float point[FEATURES];
#pragma unroll
    for (int f = 0; f < FEATURES; f++) point[f] = staged[f];
    int nearest = 0;
    float least = INFINITY;
#pragma unroll 1
    for (int cluster = 0; cluster < CLUSTERS; cluster++) {
        float centroid[4 * QUADS], squared = 0.0f;
#pragma unroll
        for (int q = 0; q < QUADS; q++) vstore4(room->centroids[cluster][q], q, centroid);
#pragma unroll
        for (int f = 0; f < FEATURES; f++) {
            float difference = point[f] - centroid[f];
            squared += difference * difference;
        }
        nearest = squared < least ? cluster : nearest;
        least = fmin(squared, least);
    }
    return nearest;
}

void add_points(__local Room *room) {
    int warp = get_local_id(0) / 32;
    __local const float *tile = (__local const float *)room->tile + 32 * warp * PITCH;
    for (int column = get_local_id(0) % 32; column < COLUMNS; column += 32) {
        __local float *sums = room->sums[warp] + column;
#pragma unroll 2
        for (int q = 0; q < 8; q++) {
            int rows[4];
            float values[4];
            vstore4(room->rows[8 * warp + q], 0, rows);
#pragma unroll
            for (int k = 0; k < 4; k++)
                values[k] = column < FEATURES ? tile[(4 * q + k) * PITCH + column] : 1.0f;
#pragma unroll
            for (int k = 0; k < 4; k++) sums[rows[k]] += values[k];
        }
    }
}

void sum_part(__local Room *room, __global const float *points, SHARED const float *centroids,
              __global int *labels, __global float *sums, int n, int chunk, int part, int parts) {
    int item = get_local_id(0);
    for (int i = item; i < CLUSTERS * FEATURES; i += GROUP_SIZE)
        ((__local float *)room->centroids[i / FEATURES])[i % FEATURES] = centroids[i];
    for (int i = item % 32; i < CLUSTERS * COLUMNS; i += 32) room->sums[item / 32][i] = 0.0f;
    int end = min(n, (part + 1) * WARPS * chunk);
    for (int first = part * WARPS * chunk; first < end; first += GROUP_SIZE) {
        int count = end - first;
        stage_points(room, points + (size_t)first * FEATURES, count);
        barrier(CLK_LOCAL_MEM_FENCE);
        int nearest = nearest_centroid(room);
        if (item < count) labels[first + item] = nearest;
        ((__local int *)room->rows)[item] = (item < count ? nearest : CLUSTERS) * COLUMNS;
        barrier(CLK_LOCAL_MEM_FENCE);
        add_points(room);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = item; i < CLUSTERS * COLUMNS; i += GROUP_SIZE) {
        float sum = 0.0f;
        for (int warp = 0; warp < WARPS; warp++) sum += room->sums[warp][i];
        sums[(size_t)i * parts + part] = sum;
    }
}

// The new value of one element of the centroids, for work-item 0. An empty cluster keeps the `old`.
float mean(__local Tree *tree, SHARED const float *sums, int element, int parts, float old) {
    int item = get_local_id(0);
    SHARED const float *row = sums + (size_t)(element / FEATURES) * COLUMNS * parts;
    SHARED const float *terms = row + (size_t)(element % FEATURES) * parts;
    SHARED const float *members = row + (size_t)FEATURES * parts;
    // Kahan's sum, whose error does not grow with the number of parts.
    float total = 0.0f, excess = 0.0f;
    int count = 0;
#pragma unroll 8
    for (int part = item; part < parts; part += GROUP_SIZE) {
        float term = terms[part] - excess, grown = total + term;
        excess = (grown - total) - term;
        total = grown;
        count += (int)members[part];
    }
    tree->totals[item] = total;
    tree->counts[item] = count;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
        if (item < stride) {
            tree->totals[item] += tree->totals[item + stride];
            tree->counts[item] += tree->counts[item + stride];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return tree->counts[0] > 0 ? tree->totals[0] / tree->counts[0] : old;
}

#if !RESIDENT
__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void sum_parts(__global const float *points, __global const float *centroids, __global int *labels,
               __global float *sums, int n, int chunk) {
    __local Room room;
    sum_part(&room, points, centroids, labels, sums, n, chunk, get_group_id(0), get_num_groups(0));
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void move_centroids(__global const float *sums, __global float *centroids, int parts) {
    __local Tree tree;
    int element = get_group_id(0), leads = get_local_id(0) == 0;
    float moved = mean(&tree, sums, element, parts, leads ? centroids[element] : 0.0f);
    if (leads) centroids[element] = moved;
}
#endif
