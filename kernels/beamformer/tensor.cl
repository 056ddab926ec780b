// Tensor cores: one mma multiplies 16 beams by 8 time bins over 16 antennas.
//
// A warp keeps the weights of BEAMS tiles of 16 beams in registers, and runs through BINS groups of
// 8 bins. Each column of the product belongs to one bin, so a work-item adds up power without
// talking to another. More BEAMS spread each voltage over more arithmetic, until the registers
// run out.
//
// In the instruction's layout, lane 4 * row + part holds a quarter of the antennas of beams `row`
// and `row + 8` and of bin `row`, and gets those beams' results for bins 2 * part and 2 * part + 1.
// Which quarter does not matter so long as weights and voltages agree, so it is a contiguous one.

#define STEPS (WORDS / 8)

int4 mma(uint4 w, uint v0, uint v1, int4 sum) {
    int a, b, c, d;
    asm volatile(
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
        : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
        : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(v0), "r"(v1),
          "r"(sum.x), "r"(sum.y), "r"(sum.z), "r"(sum.w));
    return (int4)(a, b, c, d);
}

// This lane's quarter of one row of antennas, in the widest loads that its alignment allows.
void load_quarter(uint2 *quarter, __global const uint2 *restrict row, int part) {
#if STEPS % 2 == 0
    UNROLLED for (int step = 0; step < STEPS; step += 2) {
        uint4 loaded = ((__global const uint4 *)row)[2 * step + part];
        quarter[step] = loaded.xy;
        quarter[step + 1] = loaded.zw;
    }
#else
    UNROLLED for (int step = 0; step < STEPS; step++) quarter[step] = row[4 * step + part];
#endif
}

__kernel __attribute__((reqd_work_group_size(32 * WARPS, 1, 1)))
void beamform(__global const uint2 *restrict voltages, __global const uint2 *restrict weights,
              __global float *restrict power, int nbeams, int nbins) {
    int row = get_local_id(0) % 32 / 4, part = get_local_id(0) % 4;
    int first_beam = get_global_id(0) / 32 * 16 * BEAMS, first_bin = get_global_id(1) * 8 * BINS;
    size_t channel = get_global_id(2);
    if (first_beam >= nbeams) return;

    // Beams and bins past the end repeat the last one, since every lane must take part in an mma.
    uint4 w[BEAMS][NPOL][STEPS];
    int4 start[BEAMS][NPOL];
    UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int pol = 0; pol < NPOL; pol++) {
        uint2 halves[2][STEPS];
        UNROLLED for (int h = 0; h < 2; h++) {
            size_t beam = channel * nbeams + min(first_beam + 16 * b + 8 * h + row, nbeams - 1);
            load_quarter(halves[h], weights + (beam * NPOL + pol) * (WORDS / 2), part);
        }
        start[b][pol] = 0;
        UNROLLED for (int step = 0; step < STEPS; step++) {
            uint2 upper = halves[0][step], lower = halves[1][step];
            w[b][pol][step] = (uint4)(upper.x, lower.x, upper.y, lower.y);
            start[b][pol] = mma(w[b][pol][step], 0x01000100u, 0x01000100u, start[b][pol]);
        }
    }

    for (int bin = first_bin; bin < min(first_bin + 8 * BINS, nbins); bin += 8) {
        size_t own_bin = channel * nbins + min(bin + row, nbins - 1);
        __global const uint2 *v = voltages + own_bin * (NACCUMULATE * NPOL * WORDS / 2);
        float4 sum[BEAMS];
        UNROLLED for (int b = 0; b < BEAMS; b++) sum[b] = 0;
#pragma unroll 4
        for (int sample = 0; sample < NACCUMULATE; sample++)
            UNROLLED for (int pol = 0; pol < NPOL; pol++, v += WORDS / 2) {
                uint2 words[STEPS];
                load_quarter(words, v, part);
                UNROLLED for (int b = 0; b < BEAMS; b++) {
                    int4 re = start[b][pol], im = 0;
                    UNROLLED for (int step = 0; step < STEPS; step++) {
                        uint2 pair = words[step];
                        re = mma(w[b][pol][step], complemented(pair.x), complemented(pair.y), re);
                        im = mma(w[b][pol][step], swapped(pair.x), swapped(pair.y), im);
                    }
                    float4 x = convert_float4(re), y = convert_float4(im);
                    sum[b] = fma(x, x, fma(y, y, sum[b]));
                }
            }
        UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int h = 0; h < 2; h++) {
            int beam = first_beam + 16 * b + 8 * h + row, column = bin + 2 * part;
            __global float *out = power + (channel * nbeams + beam) * nbins + column;
            if (beam < nbeams && column < nbins) out[0] = h ? sum[b].z : sum[b].x;
            if (beam < nbeams && column + 1 < nbins) out[1] = h ? sum[b].w : sum[b].y;
        }
    }
}
