// `detect` by mma, where a warp multiplies 16 beams by 8 bins over 16 antennas.

void mma(int *sum, const uint *w, uint v0, uint v1) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]), "r"(v0), "r"(v1));
}

// Four matrices, whose rows' addresses come from eight lanes each.
void load_matrices(uint *v, uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v[0]), "=r"(v[1]), "=r"(v[2]), "=r"(v[3]) : "r"(address) : "memory");
}

void publish(void) {}

void detect(float sums[BEAMS][4], Tile tiles[BEAMS][NPOL], __local const uint4 *staged, int lane) {
    uint own = local_address(staged + PLACE(lane / 8 % 2, 0) + lane / 16 * 8 + lane % 8);
    UNROLLED for (int each = 0; each < SAMPLES * NPOL; each++) {
        int pol = each / SAMPLES;
        uint v[STEPS][4];
        UNROLLED for (int step = 0; step < STEPS; step++)
            load_matrices(v[step], own + 16 * PLACE(2 * (STEPS * pol + step), each % SAMPLES));
        UNROLLED for (int b = 0; b < BEAMS; b++) {
            const Tile *tile = &tiles[b][pol];
            int re[4] = {BIAS_BITS, BIAS_BITS, BIAS_BITS, BIAS_BITS}, im[4] = {0, 0, 0, 0};
            UNROLLED for (int step = 0; step < STEPS; step++) {
                mma(re, tile->words[step], v[step][0], v[step][1]);
                mma(im, tile->words[step], v[step][2], v[step][3]);
            }
            UNROLLED for (int i = 0; i < 4; i++) {
                // One subtraction converts the real part and pays what it is owed.
                float x = as_float(re[i]) - as_float(BIAS_BITS - tile->owed[i / 2]), y = im[i];
                sums[b][i] = fma(x, x, fma(y, y, sums[b][i]));
            }
        }
    }
}
