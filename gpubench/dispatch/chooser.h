/* A dispatch table, written by gpubench. It is C99 and C++, and links against nothing.
 *
$notes
 *
 *     ${stem}_config ${stem}_choose($parameters);
 *     ${stem}_config ${stem}_choose_on($parameters_on);
 *
 * Each gives the configuration that loses least at the tuned problems on either side, keeps the
 * constraints, and has not failed nearby. Check the result's `status` before you use it.
 */
#ifndef ${STEM}_DISPATCH_H
#define ${STEM}_DISPATCH_H

#include <string.h>

enum {
    ${STEM}_OK = 0,
    ${STEM}_OTHER_DEVICE = 1, /* usable: what did best across the devices that were tuned */
    ${STEM}_NONE = -1,        /* no configuration suits this problem, and all fields are zero */
    ${STEM}_TOO_LARGE = -2    /* a constraint's arithmetic would overflow, and all fields are zero */
};

typedef struct {
$fields
    int status;
} ${stem}_config;

/* Names that end in an underscore are the header's own. First comes Python's arithmetic. */

#ifdef __SIZEOF_INT128__
__extension__ typedef __int128 ${stem}_int_;
#else
typedef long long ${stem}_int_;
#endif
#define ${STEM}_MOST_ (((((${stem}_int_)1 << (8 * sizeof(${stem}_int_) - 2)) - 1) << 1) + 1)
#define ${STEM}_EXACT_ 9007199254740992LL /* a double holds every whole number up to here */

/* The first error stays in `*e`. It is NONE for a division by zero, which rules a choice out. */
static inline int ${stem}_fail_(int error, int *e) {
    if (!*e) *e = error;
    return 0;
}
static inline ${stem}_int_ ${stem}_whole_(${stem}_int_ a, int *e) {
    return a < -${STEM}_MOST_ ? ${stem}_fail_(${STEM}_TOO_LARGE, e) : a;
}
static inline ${stem}_int_ ${stem}_add_(${stem}_int_ a, ${stem}_int_ b, int *e) {
    int fits = b > 0 ? a <= ${STEM}_MOST_ - b : a >= -${STEM}_MOST_ - b;
    return fits ? a + b : ${stem}_fail_(${STEM}_TOO_LARGE, e);
}
static inline ${stem}_int_ ${stem}_sub_(${stem}_int_ a, ${stem}_int_ b, int *e) {
    return ${stem}_add_(a, -b, e);
}
static inline ${stem}_int_ ${stem}_mul_(${stem}_int_ a, ${stem}_int_ b, int *e) {
    int fits = !b || (a < 0 ? -a : a) <= ${STEM}_MOST_ / (b < 0 ? -b : b);
    return fits ? a * b : ${stem}_fail_(${STEM}_TOO_LARGE, e);
}
static inline ${stem}_int_ ${stem}_div_(${stem}_int_ a, ${stem}_int_ b, int *e) {
    return b ? a / b - (a % b && (a < 0) != (b < 0)) : ${stem}_fail_(${STEM}_NONE, e);
}
static inline ${stem}_int_ ${stem}_mod_(${stem}_int_ a, ${stem}_int_ b, int *e) {
    return b ? a % b + (a % b && (a < 0) != (b < 0) ? b : 0) : ${stem}_fail_(${STEM}_NONE, e);
}
static inline ${stem}_int_ ${stem}_bit_count_(${stem}_int_ a, int *e) {
    int count = 0;
    (void)e;
    for (a = a < 0 ? -a : a; a; a &= a - 1) count++;
    return count;
}
static inline double ${stem}_real_(${stem}_int_ a, int *e) {
    int fits = -${STEM}_EXACT_ <= a && a <= ${STEM}_EXACT_;
    return fits ? (double)a : ${stem}_fail_(${STEM}_TOO_LARGE, e);
}
static inline ${stem}_int_ ${stem}_floor_(double a, int *e) {
    if (!(a > -9e18 && a < 9e18)) return ${stem}_fail_(${STEM}_TOO_LARGE, e);
    return (long long)a - ((double)(long long)a > a);
}
static inline double ${stem}_real_mul_(double a, double b, int *e) {
    volatile double product = a * b; /* rounded now, and not fused with an addition */
    (void)e;
    return product;
}
static inline double ${stem}_real_div_(double a, double b, int *e) {
    return b != 0 ? a / b : ${stem}_fail_(${STEM}_NONE, e);
}
static inline double ${stem}_real_mod_(double a, double b, int *e) {
    double rest = a < 0 ? -a : a, step = b < 0 ? -b : b, multiple = step;
    if (b == 0 || !(rest < 1e300 && step < 1e300))
        return ${stem}_fail_(b == 0 ? ${STEM}_NONE : ${STEM}_TOO_LARGE, e);
    while (2 * multiple <= rest) multiple *= 2;
    for (; multiple >= step; multiple /= 2) /* every subtraction is exact */
        if (rest >= multiple) rest -= multiple;
    if (a < 0) rest = -rest;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Wholes and reals are sizes. Flags and texts must match. */
typedef struct {
    long long wholes[$wholes + 1];
    double reals[$reals + 1];
    int flags[$flags + 1];
    const char *texts[$texts + 1];
} ${stem}_problem_;

/* From `start`, the items have `ranked` configurations that worked, best first, and then `failed`
 * ones. Device -1 is what did best across all. */
typedef struct {
    int device;
    ${stem}_problem_ problem;
    int start, ranked, failed, has_losses;
} ${stem}_entry_;

/* A loss that is not known is -1. */
typedef struct {
    int configuration, condition;
    double loss;
} ${stem}_item_;

static inline int ${stem}_holds_(int condition, const ${stem}_problem_ *p, int *e) {
    (void)p;
    (void)e;
    switch (condition) {
$conditions
    default: return 0;
    }
}

static inline int ${stem}_is_alike_(const ${stem}_problem_ *a, const ${stem}_problem_ *b) {
    int i, alike = 1;
    for (i = 0; i < $flags; i++) alike &= !a->flags[i] == !b->flags[i];
    for (i = 0; i < $texts; i++) alike &= b->texts[i] && !strcmp(a->texts[i], b->texts[i]);
    return alike;
}

static inline int ${stem}_is_between_(
    const ${stem}_problem_ *middle, const ${stem}_problem_ *a, const ${stem}_problem_ *b) {
    int i, between = 1;
    for (i = 0; i < $wholes; i++) {
        long long x = a->wholes[i], y = middle->wholes[i], z = b->wholes[i];
        between &= (x <= y && y <= z) || (z <= y && y <= x);
    }
    for (i = 0; i < $reals; i++) {
        double x = a->reals[i], y = middle->reals[i], z = b->reals[i];
        between &= (x <= y && y <= z) || (z <= y && y <= x);
    }
    return between;
}

/* The product of the factors by which the sizes differ, and the `largest` of them. */
static inline double ${stem}_distance_(
    const ${stem}_problem_ *a, const ${stem}_problem_ *b, double *largest) {
    double product = *largest = 1;
    int i;
    for (i = 0; i < $wholes + $reals; i++) {
        double x = i < $wholes ? (double)a->wholes[i] : a->reals[i - $wholes];
        double y = i < $wholes ? (double)b->wholes[i] : b->reals[i - $wholes];
        double low = x < y ? x : y, high = x < y ? y : x;
        double ratio = low > 0 ? high / low : 1 + (high - low);
        product *= ratio;
        if (ratio > *largest) *largest = ratio;
    }
    return product;
}

/* The nearest entry that is left, or -1. Given `opposite`, only those on the other side of `p`. */
static inline int ${stem}_nearest_(const ${stem}_entry_ *entries, const char *is_left,
                                   const ${stem}_problem_ *p, const ${stem}_entry_ *opposite) {
    int i, nearest = -1;
    double least = 0, largest;
    for (i = 0; i < $entry_count; i++) {
        double distance = ${stem}_distance_(&entries[i].problem, p, &largest);
        if (opposite && !${stem}_is_between_(p, &opposite->problem, &entries[i].problem)) continue;
        if (is_left[i] && (nearest < 0 || distance < least)) {
            nearest = i;
            least = distance;
        }
    }
    return nearest;
}

static inline ${stem}_config ${stem}_result_(int number, int status) {
    static const ${stem}_config configurations[] = {
$configurations
    };
    ${stem}_config result = configurations[status < 0 ? $configuration_count : number];
    result.status = status;
    return result;
}

/* A name may lack a note that the table's has, such as " (CUDA)". */
static inline int ${stem}_device_(const char *name) {
    static const char *const devices[] = {
$devices
    };
    int i;
    if (!name) return $device_count == 1 ? 0 : -1;
    for (i = 0; i < $device_count; i++)
        if (!strcmp(devices[i], name)) return i;
    for (i = 0; i < $device_count; i++)
        if (!strncmp(devices[i], name, strlen(name)) && strlen(devices[i]) > strlen(name) + 1)
            if (!strncmp(devices[i] + strlen(name), " (", 2)) return i;
    return -1;
}

static inline ${stem}_config ${stem}_find_(const char *name, const ${stem}_problem_ *p) {
    static const ${stem}_entry_ entries[] = {
$entries
    };
    static const ${stem}_item_ items[] = {
$items
    };
    char is_left[$entry_count], has_failed[$configuration_count + 1] = {0};
    int device = ${stem}_device_(name), status = device < 0 ? ${STEM}_OTHER_DEVICE : ${STEM}_OK, i, j;
    double largest;
    if ($device_count == 1) device = 0;
    for (i = 0; i < $entry_count; i++) {
        const ${stem}_entry_ *entry = &entries[i];
        is_left[i] = entry->device == device && ${stem}_is_alike_(&entry->problem, p);
        if (is_left[i] && entry->ranked && ${stem}_is_between_(&entry->problem, p, p))
            return ${stem}_result_(items[entry->start].configuration, status); /* it was measured */
    }
    for (i = 0; i < $entry_count; i++) {
        const ${stem}_entry_ *entry = &entries[i];
        int is_hidden = 0;
        if (!is_left[i] || !entry->failed) continue;
        ${stem}_distance_(&entry->problem, p, &largest);
        for (j = 0; j < $entry_count && largest > $near; j++)
            if (j != i && is_left[j])
                is_hidden |= ${stem}_is_between_(&entries[j].problem, &entry->problem, p);
        for (j = 0; j < entry->failed && !is_hidden; j++)
            has_failed[items[entry->start + entry->ranked + j].configuration] = 1;
    }
    while ((i = ${stem}_nearest_(entries, is_left, p, NULL)) >= 0) {
        const ${stem}_entry_ *entry = &entries[i], *other = entry;
        int chosen = -1;
        double least = 0, weight = 0, other_weight = 0;
        is_left[i] = 0;
        if (entry->has_losses && (j = ${stem}_nearest_(entries, is_left, p, entry)) >= 0) {
            other = &entries[j];
            weight = ${stem}_distance_(&other->problem, p, &largest) - 1;
            other_weight = ${stem}_distance_(&entry->problem, p, &largest) - 1;
        }
        for (i = 0; i < entry->ranked; i++) {
            const ${stem}_item_ *item = &items[entry->start + i];
            double other_loss = item->loss, loss;
            int error = 0, holds;
            for (j = other->start; j < other->start + other->ranked; j++)
                if (items[j].configuration == item->configuration && items[j].loss >= 0)
                    other_loss = items[j].loss;
            loss = weight * item->loss + other_weight * other_loss;
            if (has_failed[item->configuration] || (chosen >= 0 && !(loss < least))) continue;
            holds = ${stem}_holds_(item->condition, p, &error);
            if (error == ${STEM}_TOO_LARGE) return ${stem}_result_(0, error);
            if (holds && !error) {
                chosen = item->configuration;
                least = loss;
            }
        }
        if (chosen >= 0) return ${stem}_result_(chosen, status);
    }
    return ${stem}_result_(0, ${STEM}_NONE);
}

static inline ${stem}_config ${stem}_choose_on($parameters_on) {
    const ${stem}_problem_ ${stem}_asked_ = $asked;
    return ${stem}_find_(device, &${stem}_asked_);
}

static inline ${stem}_config ${stem}_choose($parameters) {
    return ${stem}_choose_on($arguments);
}

#endif
