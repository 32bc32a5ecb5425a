/* The component's kernels. scripts/kernels turns this into kernels.ptx, which kernels.rs launches.
 *
 * It is plain C, so that the tests' stand-in for a GPU can run it too. */
#ifdef __CUDA__
#define KERNEL(name, type) extern "C" __attribute__((global)) void name(const type given)
#define GIVEN given
#define HELPER static inline __attribute__((device, always_inline))
#define AT(type, address) (*(type *)(address))
#define THREAD (__nvvm_read_ptx_sreg_ctaid_x() * (u64)__nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#define THREADS (__nvvm_read_ptx_sreg_nctaid_x() * (u64)__nvvm_read_ptx_sreg_ntid_x())
#define LINE __nvvm_read_ptx_sreg_ctaid_y()
#define PAUSE()
#define FENCE() __nvvm_membar_sys()
#else
#include "kernel_on_cpu.h"
#endif

typedef unsigned long long u64;

/* Up to REPLACE, these are the codes of osc-data's `Op`. */
enum { SUM, PROD, MAX, MIN, LAND, LOR, LXOR, BAND, BOR, BXOR, REPLACE = 12, COPY = 16, COMPARE_SWAP };
enum { UNSIGNED, SIGNED, FLOATING };

struct side {
    u64 start, pitch;
};

/* A start of zero means that nothing is fetched. */
struct rectangle {
    struct side to, from, fetched;
    u64 width, rows;
};

/* A kernel's argument may take 4 KiB. Passed like this, the table needs no memory that must outlast the launch. */
struct table {
    unsigned operation, arithmetic;
    u64 size;
    struct rectangle rectangles[63];
};

HELPER u64 load(u64 address, u64 size)
{
    if (size == 8) return AT(u64, address);
    if (size == 4) return AT(unsigned, address);
    return size == 2 ? AT(unsigned short, address) : AT(unsigned char, address);
}

HELPER void store(u64 address, u64 size, u64 value)
{
    if (size == 8) AT(u64, address) = value;
    else if (size == 4) AT(unsigned, address) = value;
    else if (size == 2) AT(unsigned short, address) = value;
    else AT(unsigned char, address) = value;
}

/* `sign` is the sign bit of a signed type. Flipping it lets such numbers be compared as unsigned ones. */
HELPER u64 combine_integers(unsigned operation, u64 target, u64 source, u64 sign)
{
    switch (operation) {
    case SUM: return target + source;
    case PROD: return target * source;
    case MAX: return (target ^ sign) > (source ^ sign) ? target : source;
    case MIN: return (target ^ sign) < (source ^ sign) ? target : source;
    case LAND: return (target != 0) & (source != 0);
    case LOR: return (target != 0) | (source != 0);
    case LXOR: return (target != 0) ^ (source != 0);
    case BAND: return target & source;
    case BOR: return target | source;
    case BXOR: return target ^ source;
    default: return source;
    }
}

#define COMBINE_FLOATS(name, type, bits)                                  \
    HELPER bits name(unsigned operation, bits target, bits source)        \
    {                                                                     \
        type one, other;                                                  \
        __builtin_memcpy(&one, &target, sizeof one);                      \
        __builtin_memcpy(&other, &source, sizeof other);                  \
        if (operation == MAX) return one > other ? target : source;       \
        if (operation == MIN) return one < other ? target : source;       \
        one = operation == SUM ? one + other : one * other;               \
        __builtin_memcpy(&target, &one, sizeof one);                      \
        return target;                                                    \
    }

COMBINE_FLOATS(combine_floats, float, unsigned)
COMBINE_FLOATS(combine_doubles, double, u64)

/* Each line of blocks takes one rectangle, and each thread some of its elements. */
KERNEL(osc_ucx_combine, struct table)
{
    const struct side to = GIVEN.rectangles[LINE].to, from = GIVEN.rectangles[LINE].from;
    const struct side fetched = GIVEN.rectangles[LINE].fetched;
    const u64 width = GIVEN.rectangles[LINE].width, rows = GIVEN.rectangles[LINE].rows;
    const unsigned operation = GIVEN.operation, arithmetic = GIVEN.arithmetic;
    /* A copy moves the widest elements that are aligned. */
    const u64 edges = to.start | to.pitch | from.start | from.pitch | width | 8;
    const u64 size = operation == COPY ? edges & -edges : GIVEN.size;
    const u64 per_row = width / size, sign = arithmetic == SIGNED ? 1ull << (8 * size - 1) : 0;
    for (u64 element = THREAD; element < per_row * rows; element += THREADS) {
        const u64 row = rows == 1 ? 0 : element / per_row, offset = (element - row * per_row) * size;
        const u64 target = to.start + row * to.pitch + offset, source = from.start + row * from.pitch + offset;
        u64 value = load(source, size);
        if (operation != COPY) {
            const u64 old = load(target, size);
            if (fetched.start) store(fetched.start + row * fetched.pitch + offset, size, old);
            if (operation == COMPARE_SWAP && old != load(source + size, size)) continue;
            if (arithmetic != FLOATING) value = combine_integers(operation, old, value, sign);
            else value = size == 8 ? combine_doubles(operation, old, value) : combine_floats(operation, old, value);
        }
        store(target, size, value);
    }
}

struct counter {
    u64 address, words, least;
};

/* One thread waits until the other words of a counter add up to `least` more than its first. */
KERNEL(osc_ucx_await_counter, struct counter)
{
    for (;;) {
        u64 sum = 0;
        for (u64 word = 1; word < GIVEN.words; word++) sum += AT(volatile u64, GIVEN.address + 8 * word);
        if (sum - AT(volatile u64, GIVEN.address) >= GIVEN.least) break;
        PAUSE();
    }
    FENCE();
}
