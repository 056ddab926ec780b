// A work-item for each aligned vector.
//
// VECTOR_WIDTH  Wider vectors keep more bytes in flight for each work-item. A GPU needs 16 bytes
//               to cover its memory's latency; a CPU does best with a whole cache line.
// NONTEMPORAL   Store past the caches. An ordinary store makes a CPU read the line that it is
//               about to overwrite, which is traffic that the count of bytes leaves out.

__kernel void stream(__global float *restrict z, __global const float *restrict x,
                     __global const float *restrict y, float scalar, int n) {
    int i = get_global_id(0), whole = n / VECTOR_WIDTH;
    if (i < whole) {
        floatv value =
            RESULT(((__global const floatv *)x)[i], ((__global const floatv *)y)[i], scalar);
#if NONTEMPORAL
        __builtin_nontemporal_store(value, (__global floatv *)z + i);
#else
        ((__global floatv *)z)[i] = value;
#endif
    } else if (i == whole) {
        for (int rest = whole * VECTOR_WIDTH; rest < n; rest++)
            z[rest] = RESULT(x[rest], y[rest], scalar);
    }
}
