/* All shortest paths in a made-up graph, by Floyd and Warshall's method.
 *
 *     ./paths NODES
 *
 * Two macros say how. STRIP is how many columns of every row are updated before the next ones,
 * which trades loop overhead against reuse of the pivot row. DISTANCE is the type of a distance:
 * a narrower one fits more of them into a vector.
 */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec moment;
    clock_gettime(CLOCK_MONOTONIC, &moment);
    return moment.tv_sec + 1e-9 * moment.tv_nsec;
}

static void relax(DISTANCE *restrict row, const DISTANCE *restrict pivot, DISTANCE via, int count) {
    for (int j = 0; j < count; j++) {
        DISTANCE detour = via + pivot[j];
        row[j] = detour < row[j] ? detour : row[j];
    }
}

int main(int argc, char **argv) {
    long n = argc == 2 ? atol(argv[1]) : 0;
    DISTANCE *d = n > 0 ? malloc(sizeof(DISTANCE) * n * n) : NULL;
    if (!d) {
        fprintf(stderr, "usage: paths NODES\n");
        return 2;
    }
    for (long i = 0; i < n; i++)
        for (long j = 0; j < n; j++)
            d[i * n + j] = i == j ? 0 : 1 + (31 * i * i + 17 * j * j + i * j) % 997;

    double started = now();
    for (long k = 0; k < n; k++)
        for (long first = 0; first < n; first += STRIP)
            for (long i = 0; i < n; i++)
                if (i != k)
                    relax(d + i * n + first, d + k * n + first, d[i * n + k],
                          n - first < STRIP ? n - first : STRIP);
    double seconds = now() - started;

    long total = 0;
    for (long i = 0; i < n * n; i++) total += d[i];
    printf("total distance: %ld\ntime: %.6f ms\n", total, 1e3 * seconds);
    free(d);
    return 0;
}
