/* Declaring test cases, and checking values in them. docs/testing.md shows how to add one. */
#ifndef HARNESS_H
#define HARNESS_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum flavor { CREATE = 1, ALLOCATE = 2, DYNAMIC = 4, SHARED = 8, FIXED_FLAVORS = 11, EVERY_FLAVOR = 15 };

struct test_case {
    const char *file, *name;
    void (*run)(void);
    int flavors; /* runs once for each of these; 0 runs it once, as ALLOCATE */
    int ranks;   /* the only job size that suits it, or 0 */
    int min_ranks;
    int seconds;          /* its time limit, where the default is too short */
    const char *settings; /* the settings that it runs in; all by default */
    const char *env;      /* NAME=VALUE words that its job needs */
    bool slow;            /* left out without --full, unless a pattern names it */
    bool threads;         /* needs MPI_THREAD_MULTIPLE */
    bool alone;           /* needs a job to itself */
    bool own_init;        /* initialises and finalises MPI itself; implies alone */
    bool scripted;        /* started only by name, by a check that judges the job from outside */
};

void register_case(const struct test_case *test);

#define TEST(NAME, ...)                                                                                   \
    static void NAME(void);                                                                               \
    __attribute__((constructor)) static void register_##NAME(void)                                        \
    {                                                                                                     \
        static const struct test_case test = {.file = __FILE__, .name = #NAME, .run = NAME, __VA_ARGS__}; \
        register_case(&test);                                                                             \
    }                                                                                                     \
    static void NAME(void)

/* This rank and its neighbours in a ring over MPI_COMM_WORLD, and the flavor of the running case. */
extern int me, ranks, left, right;
extern enum flavor flavor;

/* For a case with own_init: MPI_Init, and the variables above. */
void start_mpi(void);

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_ORDER(actual, RELATION, expected)                                               \
    do {                                                                                      \
        long double actual_ = (actual), expected_ = (expected);                               \
        if (!(actual_ RELATION expected_))                                                    \
            FAIL("%s is %.20Lg, expected " #RELATION " %.20Lg", #actual, actual_, expected_); \
    } while (0)
#define CHECK_EQ(actual, expected) CHECK_ORDER(actual, ==, expected)
#define CHECK_LE(actual, expected) CHECK_ORDER(actual, <=, expected)
#define CHECK_GE(actual, expected) CHECK_ORDER(actual, >=, expected)
#define CHECK_BYTES(actual, expected, bytes) check_bytes_at(__FILE__, __LINE__, #actual, actual, expected, bytes)
#define CHECK_TEXT(text, part) (strstr(text, part) ? (void)0 : FAIL("no \"%s\" in \"%s\"", part, text))

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line, const char *format, ...);
void check_bytes_at(const char *file, int line, const char *what, const void *actual, const void *expected,
                    size_t bytes);

/* Says what the case is doing now. A failure or a time-out repeats it. */
__attribute__((format(printf, 1, 2))) void doing(const char *format, ...);
/* A measured figure, which the runner prints under the case. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);
/* Marks the case as not applicable on this machine. All ranks call it, then return. */
void skip(const char *reason);

/* A number from the environment. */
long option(const char *name, long otherwise);
/* COUNT, scaled by the effort that the runner asks for. */
long scaled(long count);
/* The condition of a contention loop: true for a few rounds at least, then until its time slice ends. */
bool contending(long round);
bool in_setting(const char *names);

double now(void);
void sleep_seconds(double seconds);
void barrier(void);
long sum_over_ranks(long value);
long max_over_ranks(long value);

/* Signals between ranks through files, so that a rank can wait without entering MPI. One use per case. */
void raise_signal(const char *name);
bool await_signal(const char *name, double seconds);

#endif
