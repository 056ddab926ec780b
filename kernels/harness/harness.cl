// The kernels that measuring itself needs. Large buffers take 16 bytes to a work-item.

// Does nothing, so its time is the timer's floor.
__kernel void nothing(__global uint *flags) {}

// The calibration: fixed work, which is slower while cores are shared or far apart.
__kernel void mirror(__global uint *to, __global const uint *from) {
    int i = get_global_id(0), n = get_global_size(0);
    to[i] = from[n - 1 - i] + from[(i + n / 2) % n] + 1;
}

// Raises flags[slot] if the two buffers differ in any bit.
__kernel void differs(__global const uint4 *a, __global const uint4 *b, ulong count,
                      __global uint *flags, int slot) {
    size_t i = get_global_id(0);
    if (i >= count) return;
    uint4 x = a[i], y = b[i];
    if ((x.x ^ y.x) | (x.y ^ y.y) | (x.z ^ y.z) | (x.w ^ y.w)) flags[slot] = 1;
}

// Evicts the caches by reading. Writing would leave dirty lines for the timed kernel to flush.
// The buffer holds no zero, so the store never happens; the compiler cannot know that.
__kernel void evict(__global const uint4 *ballast, __global uint *flags) {
    uint4 x = ballast[get_global_id(0)];
    if ((x.x | x.y | x.z | x.w) == 0) flags[0] = 1;
}
