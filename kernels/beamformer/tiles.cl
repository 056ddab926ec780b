// What staged.cl shares with its ways to multiply: the layout of a stage, and a tile of weights.
//
// Lane 4 * row + part holds a quarter of the antennas of beams `row` and `row + 8`, and gets those
// beams' amplitudes in bins 2 * part and 2 * part + 1. So it adds up power on its own.

#define STEPS (WORDS / 8)  // of 16 antennas, which is what one instruction takes
#define PIECES (2 * STEPS * NPOL)
// In units of 16 bytes. A spare one after each piece spreads the stores over the banks.
#define PLACE(piece, sample) ((piece) * (16 * SAMPLES + 1) + 16 * (sample))
#define STAGE PLACE(PIECES, 0)

// The float 1.5 x 2^23. Its neighbours are one apart, so adding an integer of up to 2^22 to its
// bits adds it to the value. 128 antennas cannot give more.
#define BIAS_BITS 0x4B400000

#if USE_PTX

// `owed` is each beam's summed im, which the complement leaves out of the real part.
typedef struct {
    uint words[STEPS][4];
    int owed[2];
} Tile;

int summed_over_parts(int value) {
    UNROLLED for (int mask = 1; mask < 4; mask *= 2) {
        int theirs;
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=r"(theirs) : "r"(value), "r"(mask));
        value += theirs;
    }
    return value;
}

Tile load_tile(__global const uint *upper, __global const uint *lower, int part) {
    Tile tile;
    UNROLLED for (int h = 0; h < 2; h++) {
        int owed = 0;
        UNROLLED for (int i = 0; i < 2 * STEPS; i++) {
            uint word = (h ? lower : upper)[4 * i + part];
            tile.words[i / 2][i % 2 * 2 + h] = word;
            owed = add_imaginary_parts(word, owed);
        }
        tile.owed[h] = summed_over_parts(owed);
    }
    return tile;
}

uint local_address(__local const uint4 *pointer) {
#ifdef __CUDACC__
    return __cvta_generic_to_shared(pointer);
#else
    return (uint)(size_t)pointer;
#endif
}

#else  // `detect` in plain C, which lets a CPU or a simulator check the rest

typedef struct {
    __global const uint *beams[2];
} Tile;

Tile load_tile(__global const uint *upper, __global const uint *lower, int part) {
    Tile tile = {{upper, lower}};
    return tile;
}

void publish(void) {}

void detect(float sums[BEAMS][4], Tile tiles[BEAMS][NPOL], __local const uint4 *staged, int lane) {
    for (int cell = 0; cell < 4 * BEAMS; cell++)
        for (int each = 0; each < SAMPLES * NPOL; each++) {
            int pol = each % NPOL, bin = lane % 4 * 2 + cell % 2, re = BIAS_BITS, im = 0, owed = 0;
            for (int i = 0; i < WORDS; i++) {
                uint word = tiles[cell / 4][pol].beams[cell / 2 % 2][i];
                int place = PLACE(2 * STEPS * pol + i / 4, each / NPOL) + bin;
                __local const uint *v = (__local const uint *)(staged + place) + i % 4;
                re = dot_bytes(word, v[0], re);
                im = dot_bytes(word, v[32], im);
                owed = add_imaginary_parts(word, owed);
            }
            float x = as_float(re) - as_float(BIAS_BITS - owed), y = im;
            sums[cell / 4][cell % 4] += x * x + y * y;
        }
}

#endif
