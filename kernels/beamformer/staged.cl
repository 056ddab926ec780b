// Tensor cores fed from local memory. See baseline.cl for the task, and packed.cl for the algebra.
//
// A warp keeps the weights of BEAMS tiles of 16 beams in registers. The group runs through BINS
// octets of 8 time bins, SAMPLES samples at a time. It complements and swaps those voltages once
// for all its warps, and fetches the next ones while it multiplies.
//
// A stage is (piece, sample, form, bin) of 16 bytes, where a piece is 8 antennas of one
// polarisation and the forms are complemented and swapped. The 8 bins of a piece are then the
// 128 bytes that both ldmatrix and wgmma take as a matrix.
//
// One of the *_products.cl files comes first, and supplies `detect`.

#define GROUP (32 * WARPS)
#define FETCHES ((STAGE / 2 + GROUP - 1) / GROUP)
#define EACH_FETCH                                        \
    UNROLLED for (int f = 0; f < FETCHES; f++)            \
        if (STAGE / 2 % GROUP == 0 || item + f * GROUP < STAGE / 2)

void stage(__local uint4 *staged, const uint4 *fetched, int item) {
    EACH_FETCH {
        uint4 v = fetched[f];
        uint along = (uint)item / 8 + f * GROUP / 8;
        __local uint4 *to = staged + PLACE(along % PIECES, along / PIECES) + item % 8;
        to[0] = (uint4)(complemented(v.x), complemented(v.y), complemented(v.z), complemented(v.w));
        to[8] = (uint4)(swapped(v.x), swapped(v.y), swapped(v.z), swapped(v.w));
    }
    publish();
    barrier(CLK_LOCAL_MEM_FENCE);
}

// A lane's sums are of beams `beam` and `beam + 8`, in bins `bin` and `bin + 1`.
void store(__global float *power, const float *sums, int beam, int bin, int nbeams, int nbins) {
    UNROLLED for (int h = 0; h < 2; h++) {
        __global float *out = power + (size_t)(beam + 8 * h) * nbins + bin;
        if (beam + 8 * h >= nbeams || bin >= nbins) continue;
        if ((nbins & 1) == 0) {
            *(__global float2 *)out = (float2)(sums[2 * h], sums[2 * h + 1]);
        } else {
            out[0] = sums[2 * h];
            if (bin + 1 < nbins) out[1] = sums[2 * h + 1];
        }
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void beamform(__global const uint4 *restrict voltages, __global const uint *restrict weights,
              __global float *restrict power, int nbeams, int nbins) {
    __local uint4 staged[2 * STAGE] __attribute__((aligned(128)));
    int item = get_local_id(0), part = item & 3;
    int beam = get_global_id(0) / 32 * 16 * BEAMS + (item & 31) / 4;
    int first_bin = get_group_id(1) * 8 * BINS, last_bin = min(first_bin + 8 * BINS, nbins) - 1;
    size_t channel = get_group_id(2);
    voltages += channel * nbins * (NACCUMULATE * PIECES) + item / 8;
    weights += channel * nbeams * (NPOL * WORDS);
    power += channel * nbeams * nbins;

    // Beams and bins past the end repeat the last one, since every lane must take part.
#define OCTET(bin) (voltages + (size_t)min((bin) + (item & 7), last_bin) * (NACCUMULATE * PIECES))
    __global const uint4 *next = OCTET(first_bin);
    uint4 fetched[FETCHES];
    EACH_FETCH fetched[f] = next[f * GROUP / 8];
    Tile tiles[BEAMS][NPOL];
    UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int pol = 0; pol < NPOL; pol++) {
        size_t upper = min(beam + 16 * b, nbeams - 1), lower = min(beam + 16 * b + 8, nbeams - 1);
        tiles[b][pol] = load_tile(weights + (upper * NPOL + pol) * WORDS,
                                  weights + (lower * NPOL + pol) * WORDS, part);
    }

    int turn = 0;
    for (int bin = first_bin; bin <= last_bin; bin += 8) {
        float sums[BEAMS][4];
        UNROLLED for (int i = 0; i < 4 * BEAMS; i++) sums[i / 4][i % 4] = 0;
#pragma unroll 1
        for (int left = NACCUMULATE / SAMPLES; left > 0; left--, turn ^= STAGE) {
            stage(staged + turn, fetched, item);
            next = left > 1 ? next + SAMPLES * PIECES : OCTET(bin + 8);
            EACH_FETCH fetched[f] = next[f * GROUP / 8];
            detect(sums, tiles, staged + turn, item & 31);
        }
        UNROLLED for (int b = 0; b < BEAMS; b++)
            store(power, sums[b], beam + 16 * b, bin + 2 * part, nbeams, nbins);
    }
}
