// Holds a stream back until the host has queued what follows, so that none of it waits for the
// host. It gives up after `patience` nanoseconds, since a driver call that waits for
// the device would otherwise never return.

__device__ unsigned long long now() {
    unsigned long long nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}

extern "C" __global__ void gate(const volatile unsigned long long *opened,
                                unsigned long long ticket, unsigned long long patience) {
    unsigned long long start = now();
    while (*opened < ticket && now() - start < patience) {}
}
