// Complex products as dot products of bytes. See baseline.cl for the task and the layout.
//
// A 32-bit word holds two antennas as (re, im, re, im). With w as it is,
//
//   im = w . (v with re and im swapped)
//   re = w . (v with im negated)
//
// but -128 has no negative in a byte. Its complement has: ~x = -x - 1. So the voltage's im is
// complemented, and the sum starts from the weights' summed im, which makes up the difference.

#define WORDS (NANTENNAS / 2)  // the host pads the antennas with zeros to whole vectors
#define UNROLLED _Pragma("unroll")

uint complemented(uint word) { return word ^ 0xFF00FF00u; }

#if USE_PTX

uint swapped(uint word) {
    uint result;
    asm("prmt.b32 %0, %1, 0, 0x2301;" : "=r"(result) : "r"(word));
    return result;
}

int dot_bytes(uint a, uint b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

#else  // the same in plain C, which lets a simulator check the kernel

uint swapped(uint word) { return as_uint(as_uchar4(word).yxwz); }

int dot_bytes(uint a, uint b, int sum) {
    int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
    return sum + products.x + products.y + products.z + products.w;
}

#endif

int add_imaginary_parts(uint word, int sum) { return dot_bytes(word, 0x01000100u, sum); }
