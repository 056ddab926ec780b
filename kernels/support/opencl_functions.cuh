// OpenCL C's built-in functions in C++. See opencl.cuh.
//
// Scalars get the overloads that OpenCL has, so that a call picks the same one, and a call on mixed
// types is as ambiguous as it is there.

namespace opencl {

// The vector form of a function, chosen by its first or last argument. Others may be scalars.
#define BY_LANES(name, ...)                                                   \
    {                                                                         \
        int i = 0;                                                            \
        Vector<decltype(name(__VA_ARGS__)), N> result;                        \
        _Pragma("unroll") for (; i < N; i++) result[i] = name(__VA_ARGS__);   \
        return result;                                                        \
    }
#define ON_VECTORS template <class T, int N> INLINE auto
#define LEADS Vector<T, N>
#define FOLLOWS Same<Vector<T, N>>
#define VECTORS_1(name) ON_VECTORS name(LEADS a) BY_LANES(name, a[i])
#define VECTORS_2(name) ON_VECTORS name(LEADS a, FOLLOWS b) BY_LANES(name, a[i], b[i])
#define VECTORS_3(name) ON_VECTORS name(LEADS a, FOLLOWS b, FOLLOWS c) BY_LANES(name, a[i], b[i], c[i])

#define SCALAR_1(type, name, result) template <class T = type> INLINE T name(type x) { T a = x; return result; }
#define SCALAR_2(type, name, result) \
    template <class T = type> INLINE T name(type x, type y) { T a = x, b = y; return result; }
#define SCALAR_3(type, name, result) \
    template <class T = type> INLINE T name(type x, type y, type z) { T a = x, b = y, c = z; return result; }
#define ON_REALS(n, name, result) SCALAR_##n(float, name, result) SCALAR_##n(double, name, result)
#define ON_INTEGERS(n, name, result)                                    \
    SCALAR_##n(char, name, result) SCALAR_##n(uchar, name, result)      \
    SCALAR_##n(short, name, result) SCALAR_##n(ushort, name, result)    \
    SCALAR_##n(int, name, result) SCALAR_##n(uint, name, result)        \
    SCALAR_##n(long, name, result) SCALAR_##n(ulong, name, result)
#define REAL(n, name, result) ON_REALS(n, name, result) VECTORS_##n(name)
#define INTEGER(n, name, result) ON_INTEGERS(n, name, result) VECTORS_##n(name)

// CUDA has these, with the same meaning.
#define SHARED_1(name) SCALAR_1(float, name, ::name##f(a)) SCALAR_1(double, name, ::name(a)) VECTORS_1(name)
#define SHARED_2(name) \
    SCALAR_2(float, name, ::name##f(a, b)) SCALAR_2(double, name, ::name(a, b)) VECTORS_2(name)
SHARED_1(sqrt) SHARED_1(rsqrt) SHARED_1(cbrt) SHARED_1(fabs) SHARED_1(erf) SHARED_1(erfc)
SHARED_1(exp) SHARED_1(exp2) SHARED_1(exp10) SHARED_1(expm1) SHARED_1(tgamma) SHARED_1(lgamma)
SHARED_1(log) SHARED_1(log2) SHARED_1(log10) SHARED_1(log1p)
SHARED_1(sin) SHARED_1(cos) SHARED_1(tan) SHARED_1(sinpi) SHARED_1(cospi)
SHARED_1(asin) SHARED_1(acos) SHARED_1(atan) SHARED_1(sinh) SHARED_1(cosh) SHARED_1(tanh)
SHARED_1(floor) SHARED_1(ceil) SHARED_1(trunc) SHARED_1(round) SHARED_1(rint)
SHARED_2(fmin) SHARED_2(fmax) SHARED_2(fmod) SHARED_2(fdim) SHARED_2(copysign)
SHARED_2(pow) SHARED_2(atan2) SHARED_2(hypot)
SCALAR_3(float, fma, ::fmaf(a, b, c)) SCALAR_3(double, fma, ::fma(a, b, c)) VECTORS_3(fma)

REAL(3, mad, fma(a, b, c))
REAL(2, powr, a < 0 ? sqrt(a) : pow(a, b))
REAL(3, mix, a + (b - a) * c)
REAL(1, sign, a > 0 ? 1 : a < 0 ? -1 : a == 0 ? a : 0)
REAL(1, degrees, a * (T)57.29577951308232)
REAL(1, radians, a * (T)0.017453292519943295)
ON_REALS(2, step, b < a ? 0 : 1)
ON_VECTORS step(FOLLOWS a, LEADS b) BY_LANES(step, a[i], b[i])
template <class T> INLINE T pown(T a, int n) { return pow(a, (T)n); }
template <class T> INLINE T sincos(T a, T *cosine) { return *cosine = cos(a), sin(a); }

// The hardware's approximations, whose error OpenCL leaves open.
#define NATIVE(n, name, result) SCALAR_##n(float, native_##name, result) VECTORS_##n(native_##name)
NATIVE(1, sin, __sinf(a)) NATIVE(1, cos, __cosf(a)) NATIVE(1, tan, __tanf(a))
NATIVE(1, exp, __expf(a)) NATIVE(1, exp2, exp2(a)) NATIVE(1, exp10, __exp10f(a))
NATIVE(1, log, __logf(a)) NATIVE(1, log2, __log2f(a)) NATIVE(1, log10, __log10f(a))
NATIVE(1, sqrt, sqrt(a)) NATIVE(1, rsqrt, rsqrt(a)) NATIVE(1, recip, __fdividef(1, a))
NATIVE(2, divide, __fdividef(a, b)) NATIVE(2, powr, __powf(a, b))

ON_REALS(2, min, fmin(a, b)) INTEGER(2, min, b < a ? b : a)
ON_REALS(2, max, fmax(a, b)) INTEGER(2, max, a < b ? b : a)
ON_REALS(3, clamp, min(max(a, b), c)) INTEGER(3, clamp, min(max(a, b), c))

template <class T> INLINE Unsigned<T> abs_diff(T a, T b) {
    static_assert(!Range<T>::is_real, "abs() is for integers: use fabs()");
    return a < b ? (Unsigned<T>)b - (Unsigned<T>)a : (Unsigned<T>)a - (Unsigned<T>)b;
}
template <class T> INLINE Unsigned<T> abs(T a) { return abs_diff(a, (T)0); }
template <class T> INLINE T popcount(T a) {
    return sizeof(T) == 8 ? __popcll(a) : __popc((Unsigned<T>)a);
}
template <class T> INLINE T clz(T a) {
    return sizeof(T) == 8 ? __clzll(a) : __clz((Unsigned<T>)a) - (32 - 8 * (int)sizeof(T));
}
ON_VECTORS abs_diff(LEADS a, LEADS b) BY_LANES(abs_diff, a[i], b[i])
VECTORS_1(abs) VECTORS_1(popcount) VECTORS_1(clz)

template <class T> INLINE T rotated(Unsigned<T> bits, uint count) {
    constexpr uint last = 8 * sizeof(T) - 1;
    return bits << (count & last) | bits >> (-count & last);
}
template <class T> INLINE T high_product(T a, T b) {
    if constexpr (sizeof(T) == 8) return Range<T>::has_sign ? __mul64hi(a, b) : __umul64hi(a, b);
    else if constexpr (Range<T>::has_sign) return (long)a * b >> 8 * sizeof(T);
    else return (ulong)a * b >> 8 * sizeof(T);
}
INTEGER(2, rotate, rotated<T>(a, b))
INTEGER(2, mul_hi, high_product(a, b))
INTEGER(2, hadd, (a >> 1) + (b >> 1) + (a & b & 1))
// Beyond 24 bits the result is the implementation's choice, and a full product is the faster here.
SCALAR_2(int, mul24, a * b) SCALAR_2(uint, mul24, a * b) VECTORS_2(mul24)
SCALAR_3(int, mad24, a * b + c) SCALAR_3(uint, mad24, a * b + c) VECTORS_3(mad24)

// A test gives 1 for a scalar, and all bits set in a lane.
#define TEST(name, result)                                       \
    template <class T> INLINE int name(T a) { return result; }   \
    ON_VECTORS name(LEADS a) {                                   \
        Vector<Signed<T>, N> truth;                              \
        EACH_LANE truth[i] = -name(a[i]);                        \
        return truth;                                            \
    }
TEST(isnan, a != a)
TEST(isfinite, fabs(a) <= (T)(sizeof(T) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023))
TEST(isinf, a == a && !isfinite(a))
TEST(signbit, reinterpreted<Signed<T>>(a) < 0)

// A scalar selects by being non-zero, but a lane by its top bit. any() and all() read top bits.
template <class T, class C> INLINE T select(T a, T b, C c) {
    static_assert(Shape<T>::width == 1, "vectors need a vector to select by");
    return c ? b : a;
}
template <class T, class C, int N> INLINE auto select(LEADS a, LEADS b, Vector<C, N> c) {
    EACH_LANE a[i] = (Signed<C>)c[i] < 0 ? b[i] : a[i];
    return a;
}
template <class T> INLINE T bitselect(T a, T b, T c) {
    typedef typename Widened<Unsigned<typename Shape<T>::lane>, Shape<T>::width>::type Bits;
    Bits mask = reinterpreted<Bits>(c);
    return reinterpreted<T, Bits>((reinterpreted<Bits>(a) & ~mask) | (reinterpreted<Bits>(b) & mask));
}
template <class T, int N = Shape<T>::width> INLINE int any(T a) {
    int found = 0;
    EACH_LANE found |= lane_of(a, i) < 0;
    return found;
}
template <class T> INLINE int all(T a) { return !any(~a); }

template <class T, int N = Shape<T>::width> INLINE auto dot(T a, T b) {
    auto sum = lane_of(a, 0) * lane_of(b, 0);
#pragma unroll
    for (int i = 1; i < N; i++) sum += lane_of(a, i) * lane_of(b, i);
    return sum;
}
// Scaled, because OpenCL forbids the squares to overflow or vanish.
template <class T, int N = Shape<T>::width> INLINE auto length(T a) {
    auto result = fabs(lane_of(a, 0));
#pragma unroll
    for (int i = 1; i < N; i++) result = hypot(result, lane_of(a, i));
    return result;
}
template <class T> INLINE auto distance(T a, T b) { return length(a - b); }
template <class T> INLINE T normalize(T a) { return length(a) == 0 ? a : a / length(a); }
template <class T> INLINE auto fast_length(T a) { return sqrt(dot(a, a)); }
template <class T> INLINE auto fast_distance(T a, T b) { return fast_length(a - b); }
template <class T> INLINE T fast_normalize(T a) { return dot(a, a) == 0 ? a : a * rsqrt(dot(a, a)); }
ON_VECTORS cross(LEADS a, LEADS b) {
    Vector<T, N> result = 0;
    result.x = a.y * b.z - a.z * b.y;
    result.y = a.z * b.x - a.x * b.z;
    result.z = a.x * b.y - a.y * b.x;
    return result;
}

}  // namespace opencl

#undef BY_LANES
#undef ON_VECTORS
#undef LEADS
#undef FOLLOWS
#undef VECTORS_1
#undef VECTORS_2
#undef VECTORS_3
#undef SCALAR_1
#undef SCALAR_2
#undef SCALAR_3
#undef ON_REALS
#undef ON_INTEGERS
#undef REAL
#undef INTEGER
#undef SHARED_1
#undef SHARED_2
#undef NATIVE
#undef TEST
