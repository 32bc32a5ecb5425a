/* For -include in programs from elsewhere that sleep for seconds between their parts, to keep their output in order. */
#include <unistd.h>

#define sleep(seconds) usleep(10000 * (seconds))
