// The CRC-32 of one message, split over many work-items.
//
// A CRC is the remainder of a polynomial over GF(2), and remainders are linear: that of the whole
// message is the XOR of each chunk's remainder times x^(8 * the bytes that follow the chunk).
// Polynomials are reflected, as in zlib: bit 31 is x^0 and bit 0 is x^31.
//
//   message   bytes, read eight at a time as little-endian words
//   tables    (8, 256): the remainder of a byte that is followed by 0 to 7 zero bytes
//   powers    (64): x^(8 * 2^k) modulo the polynomial
//   partial   a remainder for each work-group
//
// A longer `chunk` (bytes for each work-item, a multiple of 8) spends less on multiplying, and
// leaves fewer work-items. GROUP_SIZE is a power of two.

#define POLYNOMIAL 0xEDB88320u
#define ALL_ONES 0xFFFFFFFFu

uint product(uint a, uint b) {
    uint sum = 0;
    for (int bit = 31; bit >= 0; bit--) {
        sum ^= (a >> bit & 1) ? b : 0;
        b = (b >> 1) ^ ((b & 1) ? POLYNOMIAL : 0);
    }
    return sum;
}

uint append_zeros(uint crc, ulong bytes, __global const uint *powers) {
    for (int k = 0; bytes != 0; k++, bytes >>= 1)
        if (bytes & 1) crc = product(crc, powers[k]);
    return crc;
}

uint look_up_word(uint word, __global const uint *tables) {
    return tables[768 + (word & 255)] ^ tables[512 + (word >> 8 & 255)] ^
           tables[256 + (word >> 16 & 255)] ^ tables[word >> 24];
}

// Leaves the XOR of the group's values in values[0].
void xor_over_group(__local uint *values, uint mine) {
    int item = get_local_id(0);
    values[item] = mine;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int stride = GROUP_SIZE / 2; stride > 0; stride /= 2) {
        if (item < stride) values[item] ^= values[item + stride];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

__kernel void divide(__global const uchar *message, __global const uint *tables,
                     __global const uint *powers, __global uint *partial, ulong nbytes, int chunk) {
    __local uint values[GROUP_SIZE];
    __global const uint *words = (__global const uint *)message;
    ulong at = min((ulong)get_global_id(0) * chunk, nbytes);
    ulong end = min(at + chunk, nbytes);
    ulong group_end = min(((ulong)get_group_id(0) + 1) * GROUP_SIZE * chunk, nbytes);

    uint crc = get_global_id(0) == 0 ? ALL_ONES : 0;
    for (; at + 8 <= end; at += 8)
        crc = look_up_word(crc ^ words[at / 4], tables + 1024) ^
              look_up_word(words[at / 4 + 1], tables);
    for (; at < end; at++) crc = tables[(crc ^ message[at]) & 255] ^ (crc >> 8);

    xor_over_group(values, append_zeros(crc, group_end - end, powers));
    if (get_local_id(0) == 0)
        partial[get_group_id(0)] = append_zeros(values[0], nbytes - group_end, powers);
}

// One work-group.
__kernel void combine(__global const uint *partial, __global uint *crc, int groups) {
    __local uint values[GROUP_SIZE];
    uint sum = 0;
    for (int group = get_local_id(0); group < groups; group += GROUP_SIZE) sum ^= partial[group];
    xor_over_group(values, sum);
    if (get_local_id(0) == 0) crc[0] = values[0] ^ ALL_ONES;
}
