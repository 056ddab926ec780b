// `detect` by Hopper's wgmma, where four warps multiply 64 beams by both forms of 4 samples of 8
// bins, over 16 antennas. It reads local memory itself, and runs while other warps square theirs.

#define FOUR(d, i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3])
#define SIXTEEN(d, i) FOUR(d, i), FOUR(d, i + 4), FOUR(d, i + 8), FOUR(d, i + 12)

void wgmma(int *d, const uint *w, ulong voltages, int adds) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
        "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
        "{%32, %33, %34, %35}, %36, p; }"
        : SIXTEEN(d, 0), SIXTEEN(d, 16)
        : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "l"(voltages), "r"(adds) : "memory");
}

// In units of 16 bytes: where a matrix starts, how far it is to the next 8 antennas, and how far
// to the next 8 columns.
ulong descriptor(uint start) { return (ulong)8 << 32 | (start + (PLACE(1, 0) << 16)); }

// Ordinary stores are not seen by wgmma without this.
void publish(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

void multiply(int *d, const Tile *tile, uint start) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int step = 0; step < STEPS; step++)
        wgmma(d, tile->words[step], descriptor(start + PLACE(2 * step, 0)), step);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    // Naming `d` keeps the compiler from reading it early.
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN(d, 0), SIXTEEN(d, 16) :: "memory");
}

void detect(float sums[BEAMS][4], Tile tiles[BEAMS][NPOL], __local const uint4 *staged, int lane) {
    uint start = (local_address(staged) & 0x3FFFF) / 16;
    int d[32];  // (sample, form, sum)
    UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int pol = 0; pol < NPOL; pol++)
        UNROLLED for (int sample = 0; sample < SAMPLES; sample += 4) {
            multiply(d, &tiles[b][pol], start + PLACE(2 * STEPS * pol, sample));
            UNROLLED for (int each = 0; each < 16; each++) {
                int i = each % 4, re = each / 4 * 8 + i;
                float x = (float)d[re] + (float)tiles[b][pol].owed[i / 2], y = d[re + 4];
                sums[b][i] = fma(x, x, fma(y, y, sums[b][i]));
            }
        }
}
