// A round of Lloyd's k-means, as a map and a reduction in two stages:
//
//   assign      a work-item for each point: the nearest centroid, the first of equals
//   accumulate  a work-item for each chunk of points and each column: sums by cluster
//   average     a work-group for each cluster and feature: the chunks' sums over their counts
//
//   points     (n, features)
//   centroids  (clusters, features)
//   sums       (chunks, clusters, features + 1), where the last column counts the points
//
// Nothing is added atomically, so the same labels always give the same centroids, bit for bit,
// which is how the host knows when to stop. A longer `chunk` leaves less to `average`, and fewer
// work-items to `accumulate`. GROUP_SIZE is a power of two.

__kernel void assign(__global const float *points, __global const float *centroids,
                     __global int *labels, int n, int features, int clusters) {
    int index = get_global_id(0);
    if (index >= n) return;
    __global const float *point = points + (size_t)index * features;
    int nearest = 0;
    float least = 0;
    for (int cluster = 0; cluster < clusters; cluster++) {
        float squared = 0;
        for (int feature = 0; feature < features; feature++) {
            float difference = point[feature] - centroids[cluster * features + feature];
            squared += difference * difference;
        }
        if (cluster == 0 || squared < least) {
            least = squared;
            nearest = cluster;
        }
    }
    labels[index] = nearest;
}

__kernel void accumulate(__global const float *points, __global const int *labels,
                         __global float *sums, int n, int features, int clusters, int chunk) {
    int item = get_global_id(0), columns = features + 1;
    int part = item / columns, column = item % columns;
    int first = part * chunk, end = min(first + chunk, n);
    if (first >= n) return;
    __global float *mine = sums + (size_t)part * clusters * columns + column;
    for (int cluster = 0; cluster < clusters; cluster++) mine[cluster * columns] = 0;
    for (int i = first; i < end; i++)
        mine[labels[i] * columns] += column < features ? points[(size_t)i * features + column] : 1;
}

__kernel void average(__global const float *sums, __global float *centroids, int features,
                      int clusters, int chunks) {
    __local float totals[GROUP_SIZE];
    __local int counts[GROUP_SIZE];
    int item = get_local_id(0), element = get_group_id(0);
    int cluster = element / features, feature = element % features;

    // Kahan's sum, whose error does not grow with the number of chunks.
    float total = 0, excess = 0;
    int count = 0;
    for (int part = item; part < chunks; part += GROUP_SIZE) {
        __global const float *row = sums + ((size_t)part * clusters + cluster) * (features + 1);
        float term = row[feature] - excess, grown = total + term;
        excess = (grown - total) - term;
        total = grown;
        count += (int)row[features];
    }
    totals[item] = total;
    counts[item] = count;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
        if (item < stride) {
            totals[item] += totals[item + stride];
            counts[item] += counts[item + stride];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (item == 0 && counts[0] > 0) centroids[element] = totals[0] / counts[0];
}
