/* Turns the source of a kernel into a function of the stand-in, which calls it once for each of the GPU's threads. */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

struct position {
    unsigned thread, threads, block, blocks, line;
};

extern __thread struct position stand_in_position;
/* Ends the process unless a GPU can access the bytes. */
void *stand_in_reach(uint64_t address, size_t bytes);

#define KERNEL(name, type)                           \
    const size_t argument_of_##name = sizeof(type); \
    void kernel_##name(const type *given)
#define GIVEN (*given)
#define HELPER static inline
#define AT(type, address) (*(type *)stand_in_reach(address, sizeof(type)))
#define THREAD (stand_in_position.block * (uint64_t)stand_in_position.threads + stand_in_position.thread)
#define THREADS (stand_in_position.blocks * (uint64_t)stand_in_position.threads)
#define LINE stand_in_position.line
#define PAUSE() usleep(20)
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
