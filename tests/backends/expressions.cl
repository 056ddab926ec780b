// One work-item evaluates what C++ might read differently. Each result is stored after its line
// number. n holds -7, 3, 35, INT_MIN, 200, 0, and x holds -2.5, 0.75, 3.5, 1e20, NaN, 0.

#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define PUT(to, value) (*to++ = __LINE__, *to++ = (value))
#define I(...) PUT(whole, (__VA_ARGS__))
#define R(...) PUT(real, (__VA_ARGS__))
#define I4(...) { long4 t = convert_long4(__VA_ARGS__); I(t.x); I(t.y); I(t.z); I(t.w); }
#define R4(...) { float4 t = __VA_ARGS__; R(t.x); R(t.y); R(t.z); R(t.w); }
#define VECTOR(type, width) type##width
#define PAIR(a, b) (int2)(a, b)
#define COUNTING (int4)(1, 2, 3, 4)
#define EIGHT (1 << 3)
#if EIGHT != 8 || (64 >> 2) != 16
#error shifts must still work in the preprocessor
#endif

typedef int4 quad;
typedef struct { int hi; char tag; float3 place; } record;
constant int TABLE[EIGHT] = {2, 3, 5, 7, 11, 13, 17, 19};

int first(constant int *table) { return table[0]; }
int2 swapped(int2 v) { return (int2)(v.y, v.x); }

kernel void evaluate(global long *whole, global double *real, global const int *n,
                     global const float *x, global int *counter) {
    int4 a = vload4(0, n), b = (int4)(n[4], n[5], n[0], n[1]);
    float4 f = vload4(0, x), g = (float4)(x[2], x[1], x[0], x[1]);
    int8 wide = (int8)(a, b);
    int16 widest = (int16)(wide, wide / 2);

    I4((quad)(n[0], n[1], n[2], n[3]));
    I4((VECTOR(int, 4))(n[1], n[0], n[4], n[2]));
    I4((int4)(PAIR(n[0], n[1]), swapped(a.xy)));
    I4((int4)(n[1]) + COUNTING);
    I4((quad)(n[1]));
    I4((int4)(x[0], a.zy, x[2]));
    I(((int4)(n[0], n[1], n[2], n[3])).z);
    I4(a.wzyx); I4(a.xxyy); I4(wide.lo); I4(wide.even); I4(wide.odd); I4(widest.sfA50);
    I4(widest.odd.lo); I(a.zw.lo); I(widest.sb + wide.s6);
    int4 c = a;
    c.yx = c.xy; I4(c);
    c.zw = b.xy; c.even += 2; I4(c);
    I4(c++); I4(--c); I4(-b); I4(~a); I4(!b); I4(a / 2 + b % 3); I4(5 - b); I4((a & b) ^ (b | 9));
    I4(a < b); I4(a == 3); I4(a && b); I4(b || 0); I4(f >= g);
    I4(convert_uchar4(a) + convert_uchar4(b)); I4(as_char4(n[0]) > (char)-2);
    I(n[0] < n[1]); I((char)n[4]); I(as_uint(as_uchar4(n[2]).yxwz));

    I(1 << n[2]); I(n[0] >> n[2]); I(1u << n[0]); I(1L << n[2]); I(1L << n[4]); I((uchar)n[4] << n[2]);
    I(1 << n[1] + 1 << 2); I(n[4] >> 1 < 101); I(1 << (long)n[2]); I(sizeof((char)1 << 1L));
    int shifted = n[1];
    I(shifted <<= n[2]); I(shifted >>= n[2] - 1);
    I4(b << n[2]); I4(a >> b); I4(convert_uchar4(b) << (uchar4)(9));
    c = b; c <<= n[2]; I4(c);

    I(abs(n[3])); I(abs(n[0]) - 8); I(abs((char)n[4])); I4(abs(b) - 8u); I(abs_diff(n[3], n[4]));
    I(min(n[0], n[1])); I(min((uint)n[0], 3u)); I(max((ulong)n[0], 3ul)); I4(min(a, b)); I4(max(a, 0));
    I(clamp(n[4], 0, 9)); I4(clamp(a, -1, 4)); I(hadd(n[3], n[0])); I(mad24(n[0], n[1], n[2]));
    I(clz(n[1])); I(clz(n[5])); I(clz((uchar)n[1])); I(clz((long)n[1])); I(clz((short)n[0])); I4(clz(b));
    I(popcount(n[0])); I(popcount((char)n[0])); I(popcount((long)n[0])); I(mul24(n[0], n[2]));
    I(rotate(n[0], n[2])); I(rotate((uchar)n[4], (uchar)n[1])); I(rotate((ulong)n[4], (ulong)n[0]));
    I(mul_hi(n[3], n[4])); I(mul_hi((uint)n[0], 9u)); I(mul_hi((long)n[0], LONG_MAX));
    I(select(1, 2, n[1])); I4(select(a, b, b)); I4(select(a, b, a < b)); I4(bitselect(a, b, COUNTING));
    I(any(b)); I(all(b)); I(all(a == a)); I(any(COUNTING));
    I(isnan(x[4])); I(isinf(x[3] * x[3])); I(isfinite(x[4])); I(signbit(x[0]));
    I4(isnan((float4)(x[4], f.xyz))); I4(isinf(f * f));

    I4(convert_int4(g)); I4(convert_int4_rte(g)); I4(convert_int4_rtn(g)); I4(convert_int4_rtp(g));
    I4(convert_uchar4_sat(a)); I4(convert_char4_sat(b)); I4(convert_int4_sat(f));
    I4(convert_uchar4_sat_rte(f)); I(convert_int_sat((uint)n[0])); I(convert_ulong_sat(n[0]));
    I(as_int(x[0])); I(as_long(a.xy)); I4(as_int4(f));
    I(sizeof(float3)); I(sizeof(record)); I(sizeof(double16)); I(sizeof(get_global_id(0)));
    I(get_global_id(0) - 1 > 0); I(get_global_size(1)); I(get_num_groups(2)); I(get_local_id(0));
    record new = {n[1], 'a'};
    I(new.hi); I(TABLE[n[1]] + first(TABLE));
    int stored[9] = {0};
    vstore3(a.xyz, 1, stored + 1); I4(vload4(1, stored)); I(vload3(1, n).z);

    local int tile[4], other[4];
    local int *inside;
    inside = tile + 1;
    *inside = other[0] = n[2];
    barrier(CLK_LOCAL_MEM_FENCE);
    I(atomic_add(inside, 2)); I(tile[1] + other[0]);
    I(atomic_xchg(counter, 5)); I(atomic_inc(counter)); I(atomic_sub(counter, 9)); I(atomic_dec(counter));
    I(atomic_max(counter, 2)); I(atomic_min(counter, -3)); I(atomic_cmpxchg(counter, -3, 12));
    I(atomic_and(counter, 6)); I(atomic_or(counter, 1)); I(atomic_xor(counter, 3)); I(*counter);

    R4(f * 2 + g); R4(1.0f / g); R4(mad(g, g, f)); R4(fma(g, g, g)); R4(fabs(f)); R4(fmin(f, 1.0f));
    R4(floor(g)); R4(ceil(g)); R4(round(g)); R4(rint(g)); R4(trunc(g)); R4(sign(g)); R4(step(0.75f, g));
    R4(clamp(f, 0.0f, 1.0f)); R4(mix(g, g.wzyx, 0.25f)); R4(select(f, g, b)); R4(max(f, g));
    R(fmax(x[4], x[1])); R(sign(x[4])); R(fmod(x[0], x[1])); R(copysign(x[1], x[0])); R(fdim(x[2], x[1]));
    R(sqrt(x[2])); R(rsqrt(x[2])); R(exp(x[0])); R(exp10(x[1])); R(log(x[2])); R(log2(x[2]));
    R(sin(x[0])); R(cospi(x[1])); R(sinpi(x[1])); R(tanh(x[1])); R(atan2(x[0], x[1])); R(erf(x[1]));
    R(pow(x[2], x[1])); R(powr(x[2], x[1])); R(pown(x[0], n[1])); R(degrees(x[1])); R(radians(x[1]));
    R(native_sin(x[1])); R(native_exp(x[1])); R(native_log(x[2])); R(native_divide(x[0], x[2]));
    R(native_recip(x[2])); R(native_rsqrt(x[2])); R(native_powr(x[2], x[1]));
    R(dot(g, g.wzyx)); R(length(g)); R(length(f)); R(distance(g.xy, f.xy)); R4(normalize(g));
    R4(cross(g, g.yzxw)); R(sqrt((double)x[2])); R(M_PI_F); R(FLT_EPSILON); R(FLT_MAX); R(-INFINITY);
    I(sizeof(sqrt(x[2]))); I(sizeof(fmax(x[2], 1.0f))); I(sizeof(abs((short)1)));
}
