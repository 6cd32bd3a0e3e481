/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * For the tests of groups. Each member is a process of an ordinary user, under the usual
 * memlock limit. Only one process in a guest may use meet() at a time.
 */
#ifndef SLUICE_TEST_GROUPS_H
#define SLUICE_TEST_GROUPS_H

#include <sluice_cast.h>
#include <sluice_migrate.h>

#include "harness.h"

#define MEETING_PORT	4000
#define MEETING		SERVER_IP ":4000"
#define FOREVER		SLUICE_WAIT_FOREVER
#define MEMLOCK		(8 * MIB)

/* For a library call, which gives a negative errno. */
#define DONE(call)	EQUAL(call, 0)

/* What the next members that are started will open their group with, but for the id. */
extern struct sluice_group_params group_params;
/* In a member. */
extern struct sluice_group *group;
extern char group_why[SLUICE_WHY_SIZE];

/* Runs @run in a child. It gets @id, and opens the group itself. */
pid_t start_process(void (*run)(int id), int id);
/* The same with @group open. It is closed afterwards. */
pid_t start_member(void (*run)(int id), int id);
/* Both guests call these. A member may end by SIGKILL. The even ids are the server's. */
void run_members(int count, void (*run)(int id));
void run_members_placed(int count, void (*run)(int id), bool (*on_server)(int id));
void await_signal(pid_t child, int number);

int try_group(int id);
void open_group(int id);
struct sluice_group_info group_info(void);
struct sluice_member member_at(int rank);
/* The group must blame @id, and say @words of it. */
void check_lost(int id, const char *words);
void await_news(void);
void limit_memlock(long bytes);

char *patterned(size_t offset, size_t len);
/* As verify(), for any length. Only with @crossed must the device account for it. */
void check_pattern(const char *data, size_t offset, size_t len, bool crossed);
/* For sluice_cast_receive(). */
void *supply_given(__u64 size, __u64 tag, void *buffer);
void write_file(const char *path, const void *data, size_t len);

#endif /* SLUICE_TEST_GROUPS_H */
