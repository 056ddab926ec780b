// Plain OpenCL C, shaped for vector units. See baseline.cl for the task and the layout.
//
// A work-item turns the weights of BEAMS vectors of 16 beams into floats once, and runs through
// BINS time bins with them. A float holds a sum of 512 products of bytes exactly, so the antennas
// are summed in runs of that length, four sums at a time to keep the multipliers busy.

#define EXACT_RUN 512
#define HELD (NPOL * NANTENNAS)

__kernel void beamform(__global const char2 *voltages, __global const char2 *weights,
                       __global float *power, int nbeams, int nbins) {
    int first_bin = get_global_id(1) * BINS;
    size_t channel = get_global_id(2);
    for (int vector = 0; vector < BEAMS; vector++) {
        int first_beam = (get_global_id(0) * BEAMS + vector) * 16;
        if (first_beam >= nbeams || first_bin >= nbins) return;

        float w_re[HELD][16], w_im[HELD][16];
        for (int lane = 0; lane < 16; lane++) {
            size_t beam = channel * nbeams + min(first_beam + lane, nbeams - 1);
            for (int i = 0; i < HELD; i++) {
                w_re[i][lane] = weights[beam * HELD + i].x;
                w_im[i][lane] = weights[beam * HELD + i].y;
            }
        }

        for (int bin = first_bin; bin < min(first_bin + BINS, nbins); bin++) {
            __global const char *v =
                (__global const char *)(voltages + (channel * nbins + bin) * NACCUMULATE * HELD);
            float16 sum = 0;
            for (int sample = 0; sample < NACCUMULATE; sample++, v += 2 * HELD) {
                float x[2 * HELD];
                for (int i = 0; i < 2 * HELD; i++) x[i] = v[i];
                for (int pol = 0; pol < NPOL; pol++) {
                    int16 re = 0, im = 0;
                    for (int run = 0; run < NANTENNAS; run += EXACT_RUN) {
                        float16 rr = 0, ii = 0, ri = 0, ir = 0;
                        for (int a = run; a < min(run + EXACT_RUN, NANTENNAS); a++) {
                            int i = pol * NANTENNAS + a;
                            float16 wr = vload16(0, w_re[i]), wi = vload16(0, w_im[i]);
                            rr += wr * x[2 * i];
                            ii += wi * x[2 * i + 1];
                            ri += wr * x[2 * i + 1];
                            ir += wi * x[2 * i];
                        }
                        re += convert_int16(rr - ii);
                        im += convert_int16(ri + ir);
                    }
                    float16 real = convert_float16(re), imaginary = convert_float16(im);
                    sum += real * real + imaginary * imaginary;
                }
            }
            float lanes[16];
            vstore16(sum, 0, lanes);
            for (int lane = 0; lane < min(16, nbeams - first_beam); lane++)
                power[(channel * nbeams + first_beam + lane) * nbins + bin] = lanes[lane];
        }
    }
}
