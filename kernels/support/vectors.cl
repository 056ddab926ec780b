// `floatv` is a vector of VECTOR_WIDTH floats, or a plain float where that is 1. LOADV and STOREV
// move one from and to any float address, aligned or not.

#define PASTE(a, b) a##b
#define SUFFIXED(name, width) PASTE(name, width)

#if VECTOR_WIDTH == 1
typedef float floatv;
#define LOADV(address) (*(address))
#define STOREV(value, address) (*(address) = (value))
#else
typedef SUFFIXED(float, VECTOR_WIDTH) floatv;
#define LOADV(address) SUFFIXED(vload, VECTOR_WIDTH)(0, address)
#define STOREV(value, address) SUFFIXED(vstore, VECTOR_WIDTH)(value, 0, address)
#endif

// The vector at row[column], with zeros for the lanes beyond either end of the row.
floatv load_within(__global const float *row, int column, int count) {
    if (column >= 0 && column + VECTOR_WIDTH <= count) return LOADV(row + column);
    float lanes[VECTOR_WIDTH];
#pragma unroll 1
    for (int lane = 0; lane < VECTOR_WIDTH; lane++) {
        int at = column + lane;
        lanes[lane] = at >= 0 && at < count ? row[at] : 0.0f;
    }
    return LOADV(lanes);
}

// Store a vector at row[column], but for the lanes past the row's `count` floats.
void store_within(floatv value, __global float *row, int column, int count) {
    if (column + VECTOR_WIDTH <= count) {
        STOREV(value, row + column);
        return;
    }
    float lanes[VECTOR_WIDTH];
    STOREV(value, lanes);
#pragma unroll 1
    for (int lane = 0; column + lane < count; lane++) row[column + lane] = lanes[lane];
}
