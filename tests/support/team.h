#ifndef TEAM_H
#define TEAM_H

/* Runs WORK(0) to WORK(COUNT - 1) on fresh threads that start together, and waits for them. */
void run_team(int count, void (*work)(int id));

#endif
