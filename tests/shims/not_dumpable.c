/* For LD_PRELOAD: closes the process's /proc entries and memory to others, as a setgid program's are. */
#include "../support/privileges.h"

__attribute__((constructor)) static void close_to_others(void) { set_dumpable(0); }
