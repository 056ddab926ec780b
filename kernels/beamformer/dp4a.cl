// A work-item keeps the weights of BEAMS beams in registers, and runs through BINS time bins. The
// 32 work-items of a warp read the same voltages, which the cache broadcasts. More BEAMS spread
// each read over more arithmetic, until the registers run out.

__kernel void beamform(__global const uint4 *restrict voltages, __global const uint *restrict weights,
                       __global float *restrict power, int nbeams, int nbins) {
    int first_beam = get_global_id(0) * BEAMS, first_bin = get_global_id(1) * BINS;
    size_t channel = get_global_id(2);
    if (first_beam >= nbeams) return;

    uint w[BEAMS][NPOL][WORDS];
    int start[BEAMS][NPOL];
    UNROLLED for (int b = 0; b < BEAMS; b++) UNROLLED for (int pol = 0; pol < NPOL; pol++) {
        size_t row = (channel * nbeams + min(first_beam + b, nbeams - 1)) * NPOL + pol;
        start[b][pol] = 0;
        UNROLLED for (int i = 0; i < WORDS; i++) {
            w[b][pol][i] = weights[row * WORDS + i];
            start[b][pol] = add_imaginary_parts(w[b][pol][i], start[b][pol]);
        }
    }

    for (int bin = first_bin; bin < min(first_bin + BINS, nbins); bin++) {
        __global const uint4 *v = voltages + (channel * nbins + bin) * (NACCUMULATE * NPOL * WORDS / 4);
        float sum[BEAMS] = {0};
        for (int sample = 0; sample < NACCUMULATE; sample++)
            UNROLLED for (int pol = 0; pol < NPOL; pol++) {
                int re[BEAMS], im[BEAMS];
                UNROLLED for (int b = 0; b < BEAMS; b++) re[b] = start[b][pol], im[b] = 0;
                UNROLLED for (int i = 0; i < WORDS; i += 4) {
                    uint4 loaded = *v++;
                    uint words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
                    UNROLLED for (int j = 0; j < 4; j++) {
                        uint for_re = complemented(words[j]), for_im = swapped(words[j]);
                        UNROLLED for (int b = 0; b < BEAMS; b++) {
                            re[b] = dot_bytes(w[b][pol][i + j], for_re, re[b]);
                            im[b] = dot_bytes(w[b][pol][i + j], for_im, im[b]);
                        }
                    }
                }
                UNROLLED for (int b = 0; b < BEAMS; b++) {
                    sum[b] += (float)re[b] * (float)re[b];
                    sum[b] += (float)im[b] * (float)im[b];
                }
            }
        UNROLLED for (int b = 0; b < BEAMS; b++)
            if (first_beam + b < nbeams) power[(channel * nbeams + first_beam + b) * nbins + bin] = sum[b];
    }
}
