/* Arithmetic on the two 16-byte floating-point formats, which stable Rust lacks. Operands may be unaligned. */
#include <float.h>
#include <string.h>

_Static_assert(sizeof(long double) == 16, "long double must take 16 bytes");

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

/* The x87 format fills 10 of its 16 bytes. The others keep what they held. */
#define LONG_DOUBLE_BYTES (LDBL_MANT_DIG == 64 ? 10 : 16)

#define OPERANDS(type) \
    type a, b; \
    memcpy(&a, left, sizeof a); \
    memcpy(&b, right, sizeof b)

#define ARITHMETIC(name, type, bytes, operator) \
    void name(void *left, const void *right) \
    { \
        OPERANDS(type); \
        a = a operator b; \
        memcpy(left, &a, bytes); \
    }

#define FORMAT(prefix, type, bytes) \
    ARITHMETIC(prefix##_add, type, bytes, +) \
    ARITHMETIC(prefix##_sub, type, bytes, -) \
    ARITHMETIC(prefix##_mul, type, bytes, *) \
    int prefix##_compare(const void *left, const void *right) \
    { \
        OPERANDS(type); \
        return a < b ? -1 : a > b ? 1 : a == b ? 0 : 2; \
    }

FORMAT(osc_data_long_double, long double, LONG_DOUBLE_BYTES)
FORMAT(osc_data_quad, quad, 16)
