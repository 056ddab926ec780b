// The CRC-32 of one message, divided with XORs alone.
//
// Over GF(2), P(x)^W = P(x^W) where W is a power of two. So if the message is laid out in rows of W
// bits, each column of bits can be divided by P on its own, and the remainder modulo P(x) stays the
// same. A row is LANES words for each of a group's work-items, which therefore read side by side.
// Each keeps 32 rows of its own columns in registers, as a shift register with P's 14 taps.
//
// A group folds `blocks` blocks of 32 rows into one. Only that one goes through tables, and is then
// multiplied into place. Polynomials are reflected, as in zlib: bit 31 is x^0 and bit 0 is x^31.
//
//   ending    the last block, filled up with zeros, whose effect `group_weights` takes back
//   tables    (4, 256): each byte of a word, times x^W
//   column_weights   (GROUP_SIZE * LANES): x^(32 * the words from this one to the end of its row)
//   group_weights    (groups + 1): x^(the bits after each group's last block), and x^(all bits)
//
// GROUP_SIZE and LANES are powers of two.

#define POLYNOMIAL 0xEDB88320u
#define ALL_ONES 0xFFFFFFFFu
#define ROWS 32
// A wider ring lies in memory, where unrolling its look-ups would only slow the build.
#define MOST_LANES_IN_REGISTERS 4

#if LANES == 1
typedef uint Words;
#else
#define JOINED(a, b) a##b
#define VECTOR_OF(lanes) JOINED(uint, lanes)
typedef VECTOR_OF(LANES) Words;
#endif

uint product(uint a, uint b) {
    uint sum = 0;
    for (int bit = 31; bit >= 0; bit--) {
        sum ^= (a >> bit & 1) ? b : 0;
        b = (b >> 1) ^ ((b & 1) ? POLYNOMIAL : 0);
    }
    return sum;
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

// The register is a ring: the oldest row leaves through the taps, and a new one takes its place.
__attribute__((always_inline))
void shift_in(Words *ring, __global const Words *rows) {
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        Words oldest = ring[row];
        ring[row] = rows[row * GROUP_SIZE];
#pragma unroll
        for (int tap = 0; tap < ROWS; tap++)
            if (POLYNOMIAL >> tap & 1) ring[(row + 1 + tap) % ROWS] ^= oldest;
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void fold(__global const Words *restrict message, __global const Words *restrict ending,
          __global const uint *restrict tables, __global const uint *restrict column_weights,
          __global const uint *restrict group_weights, __global uint *restrict partial,
          ulong last_block, int blocks) {
    __local uint values[GROUP_SIZE];
    int item = get_local_id(0);
    Words ring[ROWS];
#pragma unroll
    for (int row = 0; row < ROWS; row++) ring[row] = 0;
    ulong block = (ulong)get_group_id(0) * blocks, end = min(block + blocks, last_block + 1);
    for (; block < end; block++)
        shift_in(ring, (block < last_block ? message + block * ROWS * GROUP_SIZE : ending) + item);

    uint sum = 0;
#if LANES <= MOST_LANES_IN_REGISTERS
#pragma unroll
#endif
    for (int lane = 0; lane < LANES; lane++) {
        uint column = 0;
#if LANES <= MOST_LANES_IN_REGISTERS
#pragma unroll
#endif
        for (int row = 0; row < ROWS; row++)
            column = tables[column & 255] ^ tables[256 + (column >> 8 & 255)] ^
                     tables[512 + (column >> 16 & 255)] ^ tables[768 + (column >> 24)] ^
                     ((uint *)(ring + row))[lane];
        sum ^= product(column, column_weights[item * LANES + lane]);
    }
    xor_over_group(values, sum);
    if (item == 0) partial[get_group_id(0)] = product(values[0], group_weights[get_group_id(0)]);
}

// One work-group. A CRC starts from all ones, which are multiplied into place as well.
__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))
void join(__global const uint *partial, __global const uint *group_weights, __global uint *crc,
          int groups) {
    __local uint values[GROUP_SIZE];
    uint sum = 0;
    for (int group = get_local_id(0); group < groups; group += GROUP_SIZE) sum ^= partial[group];
    xor_over_group(values, sum);
    if (get_local_id(0) == 0)
        crc[0] = values[0] ^ product(ALL_ONES, group_weights[groups]) ^ ALL_ONES;
}
