// Copies and compares other libraries' arrays where they lie, so that checking an output does not
// take a download. Every kernel strides over its elements with a grid of any size.

typedef long long Index;
typedef unsigned long long Word;

const int MOST_AXES = 8;

// Where the items of an array lie, in C order. Strides are in bytes.
struct Layout {
    char *address;
    Index axes, sides[MOST_AXES], strides[MOST_AXES];

    __device__ __noinline__ char *at(Index item) const {
        char *place = address;
#pragma unroll 1
        for (int axis = axes - 1; axis > 0; axis--) {
            place += item % sides[axis] * strides[axis];
            item /= sides[axis];
        }
        return place + item * strides[0];
    }
};

// Nothing is unrolled, since every worker compiles this and the time for that shows.
#define EACH(item, count)                                                          \
    _Pragma("unroll 1")                                                            \
    for (Index item = blockIdx.x * (Index)blockDim.x + threadIdx.x; item < count; \
         item += gridDim.x * (Index)blockDim.x)

__device__ Word load(const char *place, Index bytes) {
    return bytes == 8   ? *(const Word *)place
           : bytes == 4 ? *(const unsigned *)place
           : bytes == 2 ? *(const unsigned short *)place
                        : *(const unsigned char *)place;
}

extern "C" __global__ void copy(Layout target, Layout source, Index count, Index bytes) {
    EACH(item, count) {
        char *place = target.at(item);
        Word bits = load(source.at(item), bytes);
        if (bytes == 8) *(Word *)place = bits;
        if (bytes == 4) *(unsigned *)place = bits;
        if (bytes == 2) *(unsigned short *)place = bits;
        if (bytes == 1) *(unsigned char *)place = bits;
    }
}

extern "C" __global__ void differ(Layout a, Layout b, Index count, Index bytes, Word *answer) {
    EACH(item, count) {
        if (load(a.at(item), bytes) != load(b.at(item), bytes)) *answer = 1;
    }
}

// A dense array of numbers, each of one part or, if complex, two. A part of one or two bytes is
// looked up in `table`, which serves every narrow type. `kind` is numpy's letter for the others.
struct Numbers {
    const char *address;
    const double *table;
    Index kind, bytes, parts;

    __device__ Word bits(Index item, int part) const {
        return part < parts ? load(address + (item * parts + part) * bytes, bytes) : 0;
    }

    __device__ __noinline__ double value(Index item, int part) const {
        Word word = bits(item, part);
        if (part >= parts) return 0;
        if (bytes <= 2) return table[word];
        if (kind == 'u') return word;
        if (kind == 'i') return bytes == 4 ? (Index)(int)word : (Index)word;
        return bytes == 4 ? __uint_as_float(word) : __longlong_as_double(word);
    }
};

// A double holds every whole number below this.
const double EXACT = 9007199254740992.0;

// Counts the elements that are not surely within the tolerances. The first `room` to be found
// leave their indices and their bytes, for the host to judge.
extern "C" __global__ void outside(Numbers found, Numbers wanted, Index count, double rtol,
                                   double atol, Word *total, Index room, Index *indices,
                                   char *values) {
    bool is_same_type = found.kind == wanted.kind && found.bytes == wanted.bytes;
    Index size = found.bytes * found.parts;
    EACH(item, count) {
        double real = wanted.value(item, 0), imaginary = wanted.value(item, 1);
        double real_error = found.value(item, 0) - real;
        double imaginary_error = found.value(item, 1) - imaginary;
        if (hypot(real_error, imaginary_error) < atol + rtol * hypot(real, imaginary)) continue;
        bool is_equal = found.value(item, 0) == real && found.value(item, 1) == imaginary;
        bool has_same_bits = is_same_type && found.bits(item, 0) == wanted.bits(item, 0);
        if (is_equal && (has_same_bits || fabs(real) < EXACT || isinf(real))) continue;
        Index slot = atomicAdd(total, (Word)1);
        if (slot >= room) continue;
        indices[slot] = item;
#pragma unroll 1
        for (int byte = 0; byte < size; byte++)
            values[slot * size + byte] = found.address[item * size + byte];
    }
}
