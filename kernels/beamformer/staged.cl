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
// `detect` and `publish` come from warp_products.cl, warpgroup_products.cl or tiles.cl.

#define GROUP (32 * WARPS)
#define STAGES_IN_A_BIN (NACCUMULATE / SAMPLES)

// Each bin of an octet has an eighth of the group, to fetch its RUN pieces of a stage.
#define RUN (SAMPLES * PIECES)
#define FETCHERS (GROUP / 8)
#define FETCHES ((RUN + FETCHERS - 1) / FETCHERS)
#define OWN_BIN ((uint)get_local_id(0) / FETCHERS)
#define FETCHER ((uint)get_local_id(0) % FETCHERS)
#define EACH_FETCH                             \
    UNROLLED for (int f = 0; f < FETCHES; f++) \
        if (RUN % FETCHERS == 0 || FETCHER + f * FETCHERS < RUN)

// Bins past the last repeat it, since every lane must take part in a product.
void fetch(uint4 *fetched, __global const uint4 *voltages, uint number, uint last_bin) {
    size_t bin = min(number / STAGES_IN_A_BIN * 8 + OWN_BIN, last_bin);
    voltages += bin * (NACCUMULATE * PIECES) + number % STAGES_IN_A_BIN * RUN;
    EACH_FETCH fetched[f] = voltages[f * FETCHERS];
}

void stage(__local uint4 *staged, const uint4 *fetched) {
    EACH_FETCH {
        uint4 v = fetched[f];
        uint along = FETCHER + f * FETCHERS;
        __local uint4 *to = staged + PLACE(along % PIECES, along / PIECES) + OWN_BIN;
        to[0] = (uint4)(complemented(v.x), complemented(v.y), complemented(v.z), complemented(v.w));
        to[8] = (uint4)(swapped(v.x), swapped(v.y), swapped(v.z), swapped(v.w));
    }
    publish();
    barrier(CLK_LOCAL_MEM_FENCE);
}

// A lane's sums are of two bins in every eighth beam; `beams` and `bins` are how many are left.
void store(__global float *out, float sums[BEAMS][4], int beams, int bins, uint pitch) {
    if (pitch % 2 == 0 && beams > 16 * BEAMS - 8 && bins > 0) {
        UNROLLED for (int i = 0; i < 2 * BEAMS; i++)
            *(__global float2 *)(out + (size_t)pitch * (8 * i)) =
                (float2)(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    } else {
        UNROLLED for (int i = 0; i < 4 * BEAMS; i++)
            if (i / 2 * 8 < beams && i % 2 < bins)
                out[(size_t)pitch * (i / 2 * 8) + i % 2] = sums[i / 4][i % 4];
    }
}

__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void beamform(__global const uint4 *voltages, __global const uint *restrict weights,
              __global float *power, int nbeams, int nbins) {
    __local uint4 staged[2 * STAGE] __attribute__((aligned(128)));
    int lane = get_local_id(0) % 32, part = lane % 4;
    int beam = get_global_id(0) / 32 * 16 * BEAMS + lane / 4;
    int first_bin = get_group_id(1) * 8 * BINS, bins = min(8 * BINS, nbins - first_bin);
    size_t channel = get_group_id(2);
    voltages += (channel * nbins + first_bin) * (NACCUMULATE * PIECES) + FETCHER;
    weights += channel * nbeams * (NPOL * WORDS);
    power += (channel * nbeams + beam) * nbins + first_bin + 2 * part;

    uint4 fetched[FETCHES];
    fetch(fetched, voltages, 0, bins - 1);
    Tile tiles[BEAMS][NPOL];
    UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int pol = 0; pol < NPOL; pol++) {
        size_t upper = min(beam + 16 * b, nbeams - 1), lower = min(beam + 16 * b + 8, nbeams - 1);
        tiles[b][pol] = load_tile(weights + (upper * NPOL + pol) * WORDS,
                                  weights + (lower * NPOL + pol) * WORDS, part);
    }
    stage(staged, fetched);
    fetch(fetched, voltages, 1, bins - 1);

    uint number = 0;
    for (int bin = 0; bin < bins; bin += 8) {
        float sums[BEAMS][4];
        UNROLLED for (int i = 0; i < 4 * BEAMS; i++) sums[i / 4][i % 4] = 0;
        // The compiler would put off a fetch until it is needed, but not past the end of the loop.
        // With `restrict`, it would move it above the fence in `publish`.
#pragma unroll 1
        for (int each = 0; each < STAGES_IN_A_BIN; each++, number++) {
            detect(sums, tiles, staged + number % 2 * STAGE, lane);
            stage(staged + (number + 1) % 2 * STAGE, fetched);
            fetch(fetched, voltages, number + 2, bins - 1);
        }
        store(power + bin, sums, nbeams - beam, bins - bin - 2 * part, nbins);
    }
}
