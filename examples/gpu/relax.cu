/* One Jacobi step on the inner rows of a grid. scripts/kernels turns this into relax.ptx, which jacobi.c loads. */
#ifdef __CUDA__
#define KERNEL(name, type) extern "C" __attribute__((global)) void name(const type given)
#define GIVEN given
#define AT(type, address) (*(type *)(address))
#define THREAD (1ull * __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x())
#else
#include "kernel_on_cpu.h" /* the tests' stand-in for a GPU runs the same source */
#endif

struct grids {
    unsigned long long next, last, side;
};

KERNEL(relax, struct grids)
{
    const unsigned long long side = GIVEN.side, column = THREAD % side, row_bytes = 8 * side;
    if (THREAD >= side * side) return;
    const unsigned long long offset = row_bytes + 8 * THREAD, cell = GIVEN.last + offset;
    const double left = column > 0 ? AT(double, cell - 8) : 0, right = column < side - 1 ? AT(double, cell + 8) : 0;
    AT(double, GIVEN.next + offset) = (left + right + AT(double, cell - row_bytes) + AT(double, cell + row_bytes)) / 4;
}
