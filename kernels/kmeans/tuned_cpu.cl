// `assign` and `accumulate` of baseline.cl in one pass, for a CPU. Its `average` ends the round.
//
// A work-item takes a chunk of points, and a vector's lanes are features. Where FEATURES is no
// multiple of VECTOR_WIDTH, the last vector overlaps the one before, and the repeats are masked.

#define WHOLE (FEATURES / VECTOR_WIDTH * VECTOR_WIDTH)
#define LAST (FEATURES - VECTOR_WIDTH)

// PoCL splits vload8 into four loads, but moves a vector of this type whole.
typedef floatv unaligned __attribute__((aligned(4)));
#define AT(address) (*(__global unaligned *)(address))

__constant float MASKS[16] = {0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 1};

float sum_of_lanes(floatv vector) {
#if VECTOR_WIDTH == 8
    float4 four = vector.lo + vector.hi;
    float2 two = four.lo + four.hi;
    return two.x + two.y;
#else
    return vector;
#endif
}

__kernel void sum_chunks(__global const float *restrict points,
                         __global const float *restrict centroids, __global int *restrict labels,
                         __global float *restrict sums, int n, int chunk) {
    int first = get_global_id(0) * chunk, end = min(first + chunk, n);
    floatv fresh = *(__constant unaligned *)(MASKS + 8 - (WHOLE - LAST));
    for (int i = first; i < end; i++) {
        __global const float *point = points + (size_t)i * FEATURES;
        int nearest = 0;
        float least = INFINITY;
#pragma unroll 8
        for (int cluster = 0; cluster < CLUSTERS; cluster++) {
            __global const float *centroid = centroids + cluster * FEATURES;
            floatv squares = 0.0f;
#if WHOLE < FEATURES
            squares = fresh * (AT(point + LAST) - AT(centroid + LAST));
            squares *= squares;
#endif
#pragma unroll 4
            for (int f = 0; f < WHOLE; f += VECTOR_WIDTH) {
                floatv difference = AT(point + f) - AT(centroid + f);
                squares += difference * difference;
            }
            float squared = sum_of_lanes(squares);
            nearest = squared < least ? cluster : nearest;
            least = squared < least ? squared : least;
        }
        labels[i] = nearest;
    }

    // A loop of its own, on points that are still cached, so that no address waits for a label.
    sums += get_global_id(0) * CLUSTERS * (FEATURES + 1);
    for (int k = 0; k < CLUSTERS * (FEATURES + 1); k++) sums[k] = 0.0f;
    for (int i = first; i < end; i++) {
        __global const float *point = points + (size_t)i * FEATURES;
        __global float *row = sums + labels[i] * (FEATURES + 1);
#pragma unroll 4
        for (int f = 0; f < WHOLE; f += VECTOR_WIDTH) AT(row + f) += AT(point + f);
#pragma unroll
        for (int f = WHOLE; f < FEATURES; f++) row[f] += point[f];
        row[FEATURES] += 1.0f;
    }
}
