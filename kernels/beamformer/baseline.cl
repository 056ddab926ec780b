// A filterbanking beamformer: for each channel, beam and time bin,
//
//   power = sum over the bin's samples and the polarisations of |sum over antennas of w * v|^2
//
//   voltages  (channel, sample, polarisation, antenna, re/im)  int8
//   weights   (channel, beam, polarisation, antenna, re/im)    int8
//   power     (channel, beam, bin)                             float32
//
// A work-item for each output. The sum over antennas is exact in 32 bits, but its square is not,
// so it is squared as a float.

__kernel void beamform(__global const char2 *voltages, __global const char2 *weights,
                       __global float *power, int nbeams, int nbins) {
    size_t beam = get_global_id(0), bin = get_global_id(1), channel = get_global_id(2);
    if (beam >= nbeams || bin >= nbins) return;
    __global const char2 *v = voltages + (channel * nbins + bin) * NACCUMULATE * NPOL * NANTENNAS;
    __global const char2 *w = weights + (channel * nbeams + beam) * NPOL * NANTENNAS;
    float sum = 0;
    for (int sample = 0; sample < NACCUMULATE; sample++)
        for (int pol = 0; pol < NPOL; pol++, v += NANTENNAS) {
            int re = 0, im = 0;
            for (int antenna = 0; antenna < NANTENNAS; antenna++) {
                char2 a = v[antenna], b = w[pol * NANTENNAS + antenna];
                re += a.x * b.x - a.y * b.y;
                im += a.x * b.y + a.y * b.x;
            }
            sum += (float)re * re + (float)im * im;
        }
    power[(channel * nbeams + beam) * nbins + bin] = sum;
}
