// Lloyd's k-means for a GPU, reading each point once a round.
//
//   sum_part  a group takes a part of the points. Each warp gets `chunk` of them, 32 at a time,
//             through its own tile of local memory. It reads a tile twice: with a lane for each
//             point, to label them, and with a lane for each feature, to add them to its own sums.
//   mean      a group for each cluster and feature: the parts' sums over their counts
//
//   sums  (clusters, features + 1, parts), where the last column counts the points
//
// As in baseline.cl, every sum has a fixed order, so the same labels give the same centroids.
// The two steps are kernels of their own or, with RESIDENT, tasks of the kernel in rounds.cl.
// With ASYNC_COPIES a warp's next tile arrives while it works, and it waits for no other warp.

#define WARPS (GROUP_SIZE / 32)
#define COLUMNS (FEATURES + 1)
#define QUADS ((FEATURES + 3) / 4)
#define BANDS ((COLUMNS + 31) / 32)  // of 32 columns
#define WARP ((int)get_local_id(0) / 32)
#define LANE ((int)get_local_id(0) % 32)
#define UNROLLED _Pragma("unroll")
// Lanes that read a point each meet in no bank if points are an odd number of reads apart.
#define PITCH (FEATURES % 8 ? FEATURES : FEATURES + 4)

// What groups tell each other within a launch must not come from a multiprocessor's own cache.
#if RESIDENT
#define SHARED volatile __global
#else
#define SHARED __global
#endif

typedef struct {
    float4 tiles[WARPS][8 * PITCH];
    float4 centroids[CLUSTERS][QUADS];
    int4 rows[GROUP_SIZE / 4];  // where in `sums` each point belongs
    float sums[WARPS][(CLUSTERS + 1) * COLUMNS];  // the last row takes what is past the end
} Room;

typedef struct {
    float totals[GROUP_SIZE];
    int counts[GROUP_SIZE];
} Tree;

#if ASYNC_COPIES

// A round reads a point once, so it should be the first to leave the cache.
void copy_quad(__local float4 *to, __global const float4 *from) {
#ifdef __CUDACC__
    uint address = __cvta_generic_to_shared(to);
#else
    uint address = (uint)(size_t)to;
#endif
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
                 "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy; }"
                 : : "r"(address), "l"(from) : "memory");
}
void await_copies(void) { asm volatile("cp.async.wait_all;" : : : "memory"); }
void warp_barrier(void) { asm volatile("bar.warp.sync -1;" : : : "memory"); }

#else

void copy_quad(__local float4 *to, __global const float4 *from) { *to = *from; }
void await_copies(void) {}
void warp_barrier(void) { barrier(CLK_LOCAL_MEM_FENCE); }

#endif

// Begin to copy this warp's 32 of the GROUP_SIZE points from `first`. Those past `end` are zeros.
void stage_points(__local Room *room, __global const float *points, int first, int end) {
    __local float4 *tile = room->tiles[WARP];
    first += 32 * WARP;
    points += (size_t)first * FEATURES;
    if (end - first < 32) {
        for (int i = LANE; i < 32 * FEATURES; i += 32)
            ((__local float *)tile)[i / FEATURES * PITCH + i % FEATURES] =
                i / FEATURES < end - first ? points[i] : 0.0f;
        return;
    }
    UNROLLED for (int q = 0; q < QUADS; q++) {
        int i = 32 * q + LANE;
        int place = PITCH > FEATURES ? i + i / QUADS : i;
        if (i < 8 * FEATURES) copy_quad(tile + place, (__global const float4 *)points + i);
    }
}

// It needs no centroid, so it may come before the last round has ended.
void begin_part(__local Room *room, __global const float *points, int n, int chunk, int part) {
    stage_points(room, points, part * WARPS * chunk, n);
}

// This lane's point, and its columns of all 32 points. The tile is then free for the next.
void read_tile(__local const Room *room, float *point, float columns[BANDS][32]) {
    __local const float *tile = (__local const float *)room->tiles[WARP];
    await_copies();
    warp_barrier();
    UNROLLED for (int f = 0; f < FEATURES; f++) point[f] = tile[LANE * PITCH + f];
    UNROLLED for (int band = 0; band < BANDS; band++) UNROLLED for (int p = 0; p < 32; p++)
        columns[band][p] = 32 * band + LANE < FEATURES ? tile[p * PITCH + 32 * band + LANE] : 1.0f;
    warp_barrier();
}

int nearest_centroid(__local const Room *room, const float *point) {
    int nearest = 0;
    float least = INFINITY;
#pragma unroll 1
    for (int cluster = 0; cluster < CLUSTERS; cluster++) {
        float centroid[4 * QUADS], squared = 0.0f;
        UNROLLED for (int q = 0; q < QUADS; q++) vstore4(room->centroids[cluster][q], q, centroid);
        UNROLLED for (int f = 0; f < FEATURES; f++) {
            float difference = point[f] - centroid[f];
            squared += difference * difference;
        }
        nearest = squared < least ? cluster : nearest;
        least = fmin(squared, least);
    }
    return nearest;
}

void add_points(__local Room *room, float columns[BANDS][32], int cluster) {
    ((__local int *)room->rows)[get_local_id(0)] = cluster * COLUMNS;
    warp_barrier();
    UNROLLED for (int band = 0; band < BANDS; band++) {
        if (32 * band + LANE >= COLUMNS) continue;
        __local float *sums = room->sums[WARP] + 32 * band + LANE;
        UNROLLED for (int q = 0; q < 8; q++) {
            int rows[4];
            vstore4(room->rows[8 * WARP + q], 0, rows);
            UNROLLED for (int k = 0; k < 4; k++) sums[rows[k]] += columns[band][4 * q + k];
        }
    }
}

// It follows `begin_part`.
void sum_part(__local Room *room, __global const float *points, SHARED const float *centroids,
              __global int *labels, __global float *sums, int n, int chunk, int part, int parts) {
    int item = get_local_id(0);
    for (int i = item; i < CLUSTERS * FEATURES; i += GROUP_SIZE)
        ((__local float *)room->centroids[i / FEATURES])[i % FEATURES] = centroids[i];
    for (int i = LANE; i < CLUSTERS * COLUMNS; i += 32) room->sums[WARP][i] = 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    int end = min(n, (part + 1) * WARPS * chunk);
    for (int first = part * WARPS * chunk; first < end; first += GROUP_SIZE) {
        float point[FEATURES], columns[BANDS][32];
        read_tile(room, point, columns);
        if (first + GROUP_SIZE < end) stage_points(room, points, first + GROUP_SIZE, end);
        int nearest = nearest_centroid(room, point);
        if (first + item < end) labels[first + item] = nearest;
        add_points(room, columns, first + item < end ? nearest : CLUSTERS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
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
    begin_part(&room, points, n, chunk, get_group_id(0));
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
