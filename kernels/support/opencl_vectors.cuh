// OpenCL C's types and operators in C++. See opencl.cuh.

#define INLINE __device__ __forceinline__
#define LAZY template <class = void> INLINE
#define EACH_LANE _Pragma("unroll") for (int i = 0; i < N; i++)

namespace opencl {

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

template <class T> struct Identity { typedef T type; };
template <class T> using Same = typename Identity<T>::type;  // takes no part in deduction

template <int Bytes> struct Integers;
template <> struct Integers<1> { typedef char with_sign; typedef uchar without; };
template <> struct Integers<2> { typedef short with_sign; typedef ushort without; };
template <> struct Integers<4> { typedef int with_sign; typedef uint without; };
template <> struct Integers<8> { typedef long with_sign; typedef ulong without; };
template <class T> using Signed = typename Integers<sizeof(T)>::with_sign;
template <class T> using Unsigned = typename Integers<sizeof(T)>::without;

template <class T> struct Range {
    static constexpr bool is_real = (T)0.5 != 0, has_sign = (T)-1 < (T)1;
    static constexpr ulong most = ~0ul >> (64 - 8 * sizeof(T) + has_sign);
    static constexpr long least = has_sign ? -(long)most - 1 : 0;
};

// OpenCL takes a shift's count modulo the width, where CUDA shifts everything out. So `a << b` is
// rewritten as `a << __modulo << b`, which binds alike and is still right in an #if, where an
// unknown name is 0. `a <<= b` becomes `a <<= __modulo = b`.
template <class T> struct Count { T count; };
struct Modulo {
    template <class T> INLINE constexpr Count<T> operator=(T count) const { return {count}; }
};
template <class T> struct Shifted {
    T value;
    template <class C> INLINE constexpr T operator<<(C count) const {
        return (Unsigned<T>)value << (count & (8 * sizeof(T) - 1));
    }
    template <class C> INLINE constexpr T operator>>(C count) const {
        return value >> (count & (8 * sizeof(T) - 1));
    }
};
__device__ constexpr Modulo __modulo{};

#define SHIFT(op)                                                                              \
    template <class T> INLINE constexpr auto operator op(T a, Modulo) {                        \
        return Shifted<decltype(+a)>{a};                                                       \
    }                                                                                          \
    template <class T, int N> INLINE Vector<T, N> operator op(Vector<T, N> a, Modulo) {        \
        return a;                                                                              \
    }                                                                                          \
    template <class T, class C> INLINE auto operator op##=(T &a, Count<C> b) {                 \
        auto shifted = a op Modulo() op b.count;                                               \
        a = shifted;                                                                           \
        return (decltype(unqualified(a)))shifted;                                                  \
    }
template <class T> INLINE T unqualified(T value) { return value; }

// A vector is aligned to its size, which lets the compiler move 16 bytes at a time.
#define FIRST_TWO union { T x, s0; }; union { T y, s1; };
#define FIRST_FOUR FIRST_TWO union { T z, s2; }; union { T w, s3; };
template <class T, int N> struct Lanes;
template <class T> struct alignas(2 * sizeof(T)) Lanes<T, 2> { FIRST_TWO };
template <class T> struct alignas(4 * sizeof(T)) Lanes<T, 3> { FIRST_TWO union { T z, s2; }; };
template <class T> struct alignas(4 * sizeof(T)) Lanes<T, 4> { FIRST_FOUR };
template <class T> struct alignas(8 * sizeof(T)) Lanes<T, 8> { FIRST_FOUR T s4, s5, s6, s7; };
template <class T> struct alignas(16 * sizeof(T)) Lanes<T, 16> {
    FIRST_FOUR T s4, s5, s6, s7, s8, s9;
    union { T sa, sA; }; union { T sb, sB; }; union { T sc, sC; };
    union { T sd, sD; }; union { T se, sE; }; union { T sf, sF; };
};

// The compiler would copy these lane by lane, but for the word that lies over them.
#define TWO_IN(Word, T)                                                                        \
    template <> struct Lanes<T, 2> {                                                           \
        union { Word __all; struct { T x, y; }; struct { T s0, s1; }; };                       \
    };
#define FOUR_IN(Word, T)                                                                       \
    template <> struct Lanes<T, 4> {                                                           \
        union { Word __all; struct { T x, y, z, w; }; struct { T s0, s1, s2, s3; }; };         \
    };
TWO_IN(ushort, char) TWO_IN(ushort, uchar) TWO_IN(uint, short) TWO_IN(uint, ushort)
FOUR_IN(uint, char) FOUR_IN(uint, uchar)
#undef TWO_IN
#undef FOUR_IN

template <class T, int N> struct Vector;
template <class T> struct Shape { typedef T lane; static constexpr int width = 1; };
template <class T, int N> struct Shape<Vector<T, N>> { typedef T lane; static constexpr int width = N; };
template <class T, int N> struct Widened { typedef Vector<T, N> type; };
template <class T> struct Widened<T, 1> { typedef T type; };

// Lane i of a vector; a scalar stands for all lanes.
template <class T> INLINE T &lane_of(T &scalar, int) { return scalar; }
template <class T, int N> INLINE T &lane_of(Vector<T, N> &vector, int i) { return vector[i]; }

// Some lanes of a vector, to be assigned to. Lane k's index is the k-th hex digit from the right.
template <class T, int N, ulong Digits> struct Part {
    typedef typename Widened<decltype(unqualified(T())), N>::type Value;
    T *lanes;
    INLINE const Value value() const {  // const, so that a change to this copy does not compile
        Value picked;
        EACH_LANE lane_of(picked, i) = lanes[Digits >> 4 * i & 15];
        return picked;
    }
    INLINE Value operator=(Value given) const {
        EACH_LANE lanes[Digits >> 4 * i & 15] = lane_of(given, i);
        return given;
    }
    INLINE Value operator+=(Value given) const { return *this = value() + given; }
    INLINE Value operator-=(Value given) const { return *this = value() - given; }
    INLINE Value operator*=(Value given) const { return *this = value() * given; }
    INLINE Value operator/=(Value given) const { return *this = value() / given; }
};

#define LANEWISE(op, result)                                                \
    friend INLINE Vector operator op(Vector a, Vector b) {                  \
        EACH_LANE a[i] = result;                                            \
        return a;                                                           \
    }                                                                       \
    INLINE Vector &operator op##=(Vector b) { return *this = *this op b; }
#define ARITHMETIC(op) LANEWISE(op, a[i] op b[i])
// Truth in a lane is all bits set.
#define COMPARISON(op)                                                      \
    friend INLINE Vector<Signed<T>, N> operator op(Vector a, Vector b) {    \
        Vector<Signed<T>, N> truth;                                         \
        EACH_LANE truth[i] = a[i] op b[i] ? -1 : 0;                         \
        return truth;                                                       \
    }
#define UNARY(op)                                                           \
    friend INLINE Vector operator op(Vector a) {                            \
        EACH_LANE a[i] = op a[i];                                           \
        return a;                                                           \
    }
#define STEP(op, sign)                                                      \
    INLINE Vector &operator op() { return *this = *this sign 1; }           \
    INLINE Vector operator op(int) { return op *this - (0 sign 1); }

// It has no conversion to bool, so `vector ? a : b`, which C++ cannot do by lanes, does not compile.
template <class T, int N> struct Vector : Lanes<T, N> {
    Vector() = default;
    INLINE Vector(T all) { EACH_LANE (*this)[i] = all; }
    template <class A, class B, class... More> INLINE Vector(A a, B b, More... more) {
        static_assert(Shape<A>::width + (Shape<B>::width + ... + Shape<More>::width) == N,
                      "a vector literal needs one value, or one for each lane");
        fill<0>(a, b, more...);
    }
    INLINE T &operator[](int i) { return ((T *)this)[i]; }
    INLINE const T &operator[](int i) const { return ((const T *)this)[i]; }

    ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/) ARITHMETIC(%)
    ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^)
    LANEWISE(<<, (Unsigned<T>)a[i] << (b[i] & (8 * sizeof(T) - 1)))
    LANEWISE(>>, a[i] >> (b[i] & (8 * sizeof(T) - 1)))
    COMPARISON(==) COMPARISON(!=) COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=)
    COMPARISON(&&) COMPARISON(||)
    UNARY(+) UNARY(-) UNARY(~) STEP(++, +) STEP(--, -)
    friend INLINE Vector<Signed<T>, N> operator!(Vector a) { return a == 0; }

    // Swizzles are rewritten as calls: `v.zy` as `v.__lanes<2, 0x12>().value()`. A count of 0
    // stands for half of the lanes, as in `v.lo`, and -1 for the upper half.
    template <int Many, ulong Digits> INLINE auto __lanes() { return part<Many, Digits>((T *)this); }
    template <int Many, ulong Digits> INLINE auto __lanes() const {
        return part<Many, Digits>((const T *)this);
    }

  private:
    template <int Many, ulong Digits, class Lane> static INLINE auto part(Lane *lanes) {
        constexpr int half = (N + 1) / 2, count = Many > 0 ? Many : half;
        constexpr ulong digits = Many < 0 ? Digits >> 4 * half : Digits;
        static_assert(all_below(digits, count, Many > 0 ? N : 2 * half), "no such lane");
        return Part<Lane, count, digits>{lanes};
    }
    static INLINE constexpr bool all_below(ulong digits, int count, int limit) {
        return count == 0 || ((int)(digits & 15) < limit && all_below(digits >> 4, count - 1, limit));
    }
    template <int First, class A, class... More> INLINE void fill(A a, More... more) {
#pragma unroll
        for (int i = 0; i < Shape<A>::width; i++) (*this)[First + i] = lane_of(a, i);
        if constexpr (sizeof...(More) > 0) fill<First + Shape<A>::width>(more...);
    }
};

SHIFT(<<)
SHIFT(>>)

// Rounding is the last letter of _rte, _rtz, _rtp or _rtn, or 0 for the default.
template <class To, bool Saturate, char Rounding, class From> INLINE To converted(From x) {
    typedef Range<To> to;
    if constexpr (to::is_real) {
        static_assert(Rounding == 0 || Rounding == 'e', "on CUDA, floats round only to nearest");
    } else if constexpr (Range<From>::is_real) {
        x = Rounding == 'e' ? ::rint(x) : Rounding == 'p' ? ::ceil(x) : Rounding == 'n' ? ::floor(x) : x;
        if (Saturate && x != x) return 0;
        if (Saturate && x >= (From)to::most) return to::most;
        if (Saturate && x <= (From)to::least) return to::least;
    } else if constexpr (Saturate) {
        if (x > 0 && (ulong)x > to::most) return to::most;
        if (Range<From>::has_sign && (long)x < to::least) return to::least;
    }
    return (To)x;
}

template <class To, bool Saturate = false, char Rounding = 0, class From> INLINE To __convert(From from) {
    constexpr int N = Shape<To>::width;
    static_assert(N == Shape<From>::width, "a conversion keeps the number of lanes");
    To to;
    EACH_LANE lane_of(to, i) = converted<typename Shape<To>::lane, Saturate, Rounding>(lane_of(from, i));
    return to;
}

template <class To, class From> INLINE To reinterpreted(From from) {
    static_assert(sizeof(To) == sizeof(From), "as_type() keeps the size");
    To to;
    memcpy(&to, &from, sizeof(To));
    return to;
}

#define CASTS(type)                                                                         \
    template <class From> INLINE auto convert_##type(From x) { return __convert<type>(x); } \
    template <class From> INLINE auto as_##type(From x) { return reinterpreted<type>(x); }
#define WIDTH(type, n) typedef Vector<type, n> type##n; CASTS(type##n)
#define WIDTHS(type) \
    CASTS(type) WIDTH(type, 2) WIDTH(type, 3) WIDTH(type, 4) WIDTH(type, 8) WIDTH(type, 16)
WIDTHS(char) WIDTHS(uchar) WIDTHS(short) WIDTHS(ushort) WIDTHS(int) WIDTHS(uint)
WIDTHS(long) WIDTHS(ulong) WIDTHS(float) WIDTHS(double)

// These promise only the alignment of one lane.
#define MOVES(n)                                                                     \
    template <class T, int N = n> INLINE auto vload##n(size_t index, const T *from) { \
        Vector<T, N> vector;                                                         \
        EACH_LANE vector[i] = from[index * N + i];                                   \
        return vector;                                                               \
    }                                                                                \
    template <class T, int N = n>                                                    \
    INLINE void vstore##n(Same<Vector<T, n>> vector, size_t index, T *to) {          \
        EACH_LANE to[index * N + i] = vector[i];                                     \
    }
MOVES(2) MOVES(3) MOVES(4) MOVES(8) MOVES(16)

}  // namespace opencl

#undef SHIFT
#undef FIRST_TWO
#undef FIRST_FOUR
#undef LANEWISE
#undef ARITHMETIC
#undef COMPARISON
#undef UNARY
#undef STEP
#undef CASTS
#undef WIDTH
#undef WIDTHS
#undef MOVES
