// McCalpin's four STREAM loops on arrays of n floats. `y` is read only by add and triad.

#if defined(COPY)
#define RESULT(x, y, scalar) (x)
#elif defined(SCALE)
#define RESULT(x, y, scalar) ((scalar) * (x))
#elif defined(ADD)
#define RESULT(x, y, scalar) ((x) + (y))
#elif defined(TRIAD)
#define RESULT(x, y, scalar) ((x) + (scalar) * (y))
#endif
