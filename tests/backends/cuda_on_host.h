// Enough of CUDA, from its documentation, for g++ to run one work-item under the prelude.

#include <math.h>
#include <stddef.h>
#include <string.h>

#undef INFINITY
#undef NAN
#define __device__
#define __global__
#define __constant__
#define __shared__ static
#define __forceinline__ inline

struct Triple { unsigned x, y, z; };
inline Triple threadIdx{0, 0, 0}, blockIdx{0, 0, 0}, blockDim{1, 1, 1}, gridDim{1, 1, 1};
void __syncthreads();
inline void __threadfence() {}
inline void __threadfence_block() {}

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline double sinpi(double x) { return sin(M_PI * x); }
inline double cospi(double x) { return cos(M_PI * x); }
inline float rsqrtf(float x) { return rsqrt(x); }
inline float sinpif(float x) { return sinpi(x); }
inline float cospif(float x) { return cospi(x); }
inline float __fdividef(float a, float b) { return a / b; }
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

template <class T> T atomicExch(T *at, T value) {
    T old = *at;
    *at = value;
    return old;
}
template <class T> T atomicAdd(T *at, T value) { return atomicExch<T>(at, *at + value); }
template <class T> T atomicAnd(T *at, T value) { return atomicExch<T>(at, *at & value); }
template <class T> T atomicOr(T *at, T value) { return atomicExch<T>(at, *at | value); }
template <class T> T atomicXor(T *at, T value) { return atomicExch<T>(at, *at ^ value); }
template <class T> T atomicMin(T *at, T value) { return atomicExch(at, value < *at ? value : *at); }
template <class T> T atomicMax(T *at, T value) { return atomicExch(at, value > *at ? value : *at); }
template <class T> T atomicCAS(T *at, T old, T value) { return atomicExch(at, *at == old ? value : *at); }
