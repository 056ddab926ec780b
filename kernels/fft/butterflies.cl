// What the tuned kernels share: a small transform in registers, and the order of a pass's blocks.
//
// With n = R1 R2 R3, the first pass transforms R1 points that lie n / R1 apart, and writes their
// frequencies side by side, in the block whose number has the column's digits in reverse. From then
// on the spectrum's buffer holds transforms of `span` points, one after another, and a pass merges
// R of them in place. So the signal is only read, and no third buffer takes room in the cache.
//
// There are up to four passes, each with an R from 16 to 256. `real` is a float, or a vector of them
// that holds as many separate transforms.

#define POINTS 16

typedef REAL real;
typedef struct { real re, im; } Point;

// cos(2 pi i / 16). Four places further on is minus the sine.
__constant float COSINE[8] = {1.0f, 0.92387953f,  0.70710678f,  0.38268343f,
                              0.0f, -0.38268343f, -0.70710678f, -0.92387953f};

__attribute__((always_inline)) Point point(real re, real im) {
    Point z;
    z.re = re;
    z.im = im;
    return z;
}

__attribute__((always_inline)) Point times(Point a, Point b) {
    return point(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

// z exp(-2 pi i sixteenths / 16), for under 8 sixteenths.
__attribute__((always_inline)) Point turned(Point z, int sixteenths) {
    int rest = sixteenths % 4;
    if (rest) z = times(z, point((real)COSINE[rest], (real)COSINE[rest + 4]));
    return sixteenths < 4 ? z : point(z.im, -z.re);
}

// The butterflies leave frequency r at the place whose bits are r's in reverse. They come from a
// table of 16 digits, since shifts would compile to an instruction that Oclgrind lacks.
__attribute__((always_inline)) int reversed(int r, int radix) {
    return (int)(0xF7B3D591E6A2C480UL >> 4 * r & 15) / (POINTS / radix);
}

// One level of radix-2 butterflies, between points that are `gap` apart.
__attribute__((always_inline)) void butterflies(Point *v, int radix, int gap, Point twiddle) {
#pragma unroll
    for (int i = 0; i < POINTS; i++) {
        if (i >= radix || gap >= radix || (i & gap)) continue;
        Point a = v[i], b = times(v[i + gap], turned(twiddle, reversed(i / (2 * gap), 8)));
        v[i] = point(a.re + b.re, a.im + b.im);
        v[i + gap] = point(a.re - b.re, a.im - b.im);
    }
}

// The transform of v[r] root^r for r below `radix`, a constant. Each level folds the power of
// `root` that it needs into its own twiddle factors.
__attribute__((always_inline)) void transform(Point *v, int radix, Point root) {
    Point second = times(root, root), fourth = times(second, second);
    butterflies(v, radix, 8, times(fourth, fourth));
    butterflies(v, radix, 4, fourth);
    butterflies(v, radix, 2, second);
    butterflies(v, radix, 1, root);
}

// Where the first pass puts the transform of this column. The bits are log2 of the other passes' R.
int block_of(int column, int bits_2, int bits_3, int bits_4) {
    int fourth = column & ((1 << bits_4) - 1), third = column >> bits_4 & ((1 << bits_3) - 1);
    return (fourth << bits_3 | third) << bits_2 | column >> (bits_3 + bits_4);
}
