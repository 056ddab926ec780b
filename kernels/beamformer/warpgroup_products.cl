// `detect` by Hopper's wgmma, where four warps multiply 64 beams by both forms of 4 samples of 8
// bins, over 16 antennas. It reads local memory itself and runs beside the warps, which meanwhile
// square the product before.

#define RUNS (SAMPLES / 4)
#define PRODUCTS (BEAMS * NPOL * RUNS)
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

void start_product(int *d, const Tile *tile, uint start) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLLED for (int step = 0; step < STEPS; step++)
        wgmma(d, tile->words[step], descriptor(start + PLACE(2 * step, 0)), step);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Naming `d` keeps the compiler from reading it early.
void await_product(int *d, bool is_last) {
    if (is_last) asm volatile("wgmma.wait_group.sync.aligned 0;" : SIXTEEN(d, 0), SIXTEEN(d, 16) :: "memory");
    else asm volatile("wgmma.wait_group.sync.aligned 1;" : SIXTEEN(d, 0), SIXTEEN(d, 16) :: "memory");
}

void detect(float sums[BEAMS][4], Tile tiles[BEAMS][NPOL], __local const uint4 *staged, int lane) {
    uint start = (local_address(staged) & 0x3FFFF) / 16;
    int products[AHEAD + 1][32];
#if MODE == 3
    long wide[BEAMS][4] = {0};
#endif
    UNROLLED for (int p = -AHEAD; p < PRODUCTS; p++) {
        int next = p + AHEAD, pol = next / RUNS % NPOL;
        if (next < PRODUCTS)
            start_product(products[next % (AHEAD + 1)], &tiles[next / RUNS / NPOL][pol],
                          start + PLACE(2 * STEPS * pol, next % RUNS * 4));
        if (p < 0) continue;
        int *d = products[p % (AHEAD + 1)], b = p / RUNS / NPOL;
        await_product(d, !AHEAD || next >= PRODUCTS);
        UNROLLED for (int i = 0; i < 16; i++) {
            int re = d[i / 4 * 8 + i % 4], im = d[i / 4 * 8 + i % 4 + 4];
            int owed = tiles[b][p / RUNS % NPOL].owed[i / 2 % 2];
            float x = MODE == 0 ? (float)(re + owed) : MODE == 2 ? as_float(re + (owed + BIAS_BITS)) - BIAS : (float)re + (float)owed;
            float y = im;
#if MODE == 3
            asm("mad.wide.s32 %0, %1, %1, %0;" : "+l"(wide[b][i % 4]) : "r"(im));
            sums[b][i % 4] = fma(x, x, sums[b][i % 4]);
#else
            sums[b][i % 4] = fma(x, x, fma(y, y, sums[b][i % 4]));
#endif
        }
    }
#if MODE == 3
    UNROLLED for (int i = 0; i < 4 * BEAMS; i++) sums[i / 4][i % 4] += (float)wide[i / 4][i % 4];
#endif
}
