/* What a user can see of the component from inside a rank: its messages, its counters and the resources it holds. */
#ifndef OBSERVE_H
#define OBSERVE_H

#include "harness.h"

/* Collects what this process writes to stderr in between. The text lasts until the next capture. */
void begin_capture(void);
const char *end_capture(void);
int count_lines(const char *text);

int class_of(int code);
/* Fails unless TEXT is one error line from this rank that names CALL and the window under test. */
void check_error_line(const char *text, const char *call);

/* Runs CALL, which must return CLASS, and gives what it printed. */
#define REFUSED(CLASS, CALL)                                                                                      \
    ({                                                                                                            \
        begin_capture();                                                                                          \
        int code_ = (CALL);                                                                                       \
        const char *text_ = end_capture();                                                                        \
        if (class_of(code_) != (CLASS))                                                                           \
            FAIL("%s gave class %d, expected %s (%d), and printed \"%s\"", #CALL, class_of(code_), #CLASS, CLASS, \
                 text_);                                                                                          \
        text_;                                                                                                    \
    })
/* FUNCTION(ARGS) must return CLASS and explain itself in one line. */
#define CHECK_ERROR(CLASS, FUNCTION, ...) check_error_line(REFUSED(CLASS, FUNCTION(__VA_ARGS__)), #FUNCTION)

/* The performance variable osc_ucx_NAME. */
long counter(const char *name);
/* One of Open MPI's monitoring variables, for MPI_COMM_WORLD. Needs pml_monitoring_enable=1. */
long host_counter(const char *name);
/* Ends the MPI_T session of counter(). It must come before MPI_Finalize. */
void end_counters(void);

/* A line of /proc/self/status, such as VmRSS or VmHWM, in bytes. */
long status_bytes(const char *field);
/* Restarts VmHWM from the present VmRSS, and returns it. */
long reset_peak_memory(void);
long heap_bytes(void);
int open_descriptors(void);
int memory_mappings(void);
double cpu_seconds(void);

#endif
