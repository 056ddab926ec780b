// Loads of data that a launch reads once and never writes. With USE_PTX they are the first to leave
// the caches, which keeps those for what is gathered. They may be moved, but only by the assembler,
// which leaves them under their conditions.

int int_once(__global const int *at) {
#if USE_PTX
    int value;
    asm volatile("ld.global.cs.b32 %0, [%1];" : "=r"(value) : "l"(at));
    return value;
#else
    return *at;
#endif
}

float float_once(__global const float *at) {
#if USE_PTX
    return as_float(int_once((__global const int *)at));
#else
    return *at;
#endif
}
