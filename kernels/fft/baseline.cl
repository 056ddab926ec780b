// The forward FFT in Stockham's form, which needs no pass to reorder its output. A point is a
// float2 of its real and imaginary parts, and the passes alternate between two buffers.
//
// Before a pass the buffer holds n / span transforms of `span` points each, one after another. The
// pass merges them, `radix` at a time: a work-item takes frequency k from each of its `radix`
// transforms, turns them by their twiddle factors, and transforms those few points in registers.
// A larger radix means fewer passes over memory, but more registers and more scattered stores.

#define MAX_RADIX 16

// cos(2 pi i / 16). Four places further on is minus the sine.
__constant float COSINE[12] = {1.0f,  0.92387953f,  0.70710678f,  0.38268343f,
                               0.0f,  -0.38268343f, -0.70710678f, -0.92387953f,
                               -1.0f, -0.92387953f, -0.70710678f, -0.38268343f};

float2 point(float real, float imaginary) {
    float2 z;
    z.x = real;
    z.y = imaginary;
    return z;
}

float2 times(float2 a, float2 b) { return point(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }

// One level of radix-2 butterflies, between points that are `gap` apart.
__attribute__((always_inline)) void butterflies(float2 *v, int radix, int gap) {
#pragma unroll
    for (int i = 0; i < MAX_RADIX; i++) {
        if (i >= radix || gap >= radix || (i & gap)) continue;
        int sixteenths = i % gap * (8 / gap);
        float2 a = v[i], b = v[i + gap];
        v[i] = point(a.x + b.x, a.y + b.y);
        v[i + gap] = point(a.x - b.x, a.y - b.y);
        if (sixteenths)
            v[i + gap] = times(v[i + gap], point(COSINE[sixteenths], COSINE[sixteenths + 4]));
    }
}

// The butterflies leave frequency r at the place whose bits are r's in reverse.
int reversed(int r, int radix) {
    return ((r & 1) << 3 | (r & 2) << 1 | (r & 4) >> 1 | (r & 8) >> 3) / (MAX_RADIX / radix);
}

// Inlined with a constant radix, the loops unroll and `v` stays in registers. `angle` is that of
// frequency 1 in units of pi: a power of two, so that its multiples are exact.
__attribute__((always_inline)) void merge(__global const float2 *source, __global float2 *target,
                                          int n, int span, float angle, int radix) {
    int item = get_global_id(0), items = n / radix;
    if (item >= items) return;
    int k = item & (span - 1);
    float2 root = point(cospi(angle * (float)k), sinpi(angle * (float)k)), twiddle = root;

    float2 v[MAX_RADIX];
    v[0] = source[item];
#pragma unroll
    for (int r = 1; r < MAX_RADIX; r++) {
        if (r >= radix) continue;
        v[r] = times(source[item + r * items], twiddle);
        twiddle = times(twiddle, root);
    }
    butterflies(v, radix, 8);
    butterflies(v, radix, 4);
    butterflies(v, radix, 2);
    butterflies(v, radix, 1);
#pragma unroll
    for (int r = 0; r < MAX_RADIX; r++)
        if (r < radix) target[(item - k) * radix + r * span + k] = v[reversed(r, radix)];
}

#define PASS(radix)                                                                     \
    __kernel void radix_##radix(__global const float2 *source, __global float2 *target, \
                                int n, int span, float angle) {                         \
        merge(source, target, n, span, angle, radix);                                   \
    }

PASS(1)  // a single point is its own transform
PASS(2)
PASS(4)
PASS(8)
PASS(16)
