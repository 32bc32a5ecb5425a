#include "team.h"

#include <pthread.h>

#include "harness.h"

struct member {
    pthread_t thread;
    pthread_barrier_t *start;
    void (*work)(int id);
    int id;
};

static void *run_member(void *argument)
{
    struct member *member = argument;
    pthread_barrier_wait(member->start);
    member->work(member->id);
    return NULL;
}

void run_team(int count, void (*work)(int id))
{
    struct member members[count];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    for (int id = 0; id < count; id++) {
        members[id] = (struct member){.start = &start, .work = work, .id = id};
        CHECK_EQ(pthread_create(&members[id].thread, NULL, run_member, &members[id]), 0);
    }
    for (int id = 0; id < count; id++) pthread_join(members[id].thread, NULL);
    pthread_barrier_destroy(&start);
}
