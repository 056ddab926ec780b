// Comes before a file whose always_inline functions return structs.
//
// Inlining one leaves a marker that only the optimiser removes. Oclgrind, which compiles to SPIR,
// stops at that marker, so its unoptimised builds keep the calls.

#if defined(__SPIR__) && !defined(__OPTIMIZE__)
#define always_inline
#endif
