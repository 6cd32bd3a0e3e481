/* SPDX-License-Identifier: GPL-2.0-only */
/* sluice cast. Whatever returns no error ends the command with cast_fail() instead. */
#ifndef SLUICE_CLI_CAST_H
#define SLUICE_CLI_CAST_H

#include <sluice_cast.h>
#include <stdbool.h>
#include <sys/types.h>

#include "cli.h"

/* A file goes as a series of multicasts of this size. */
#define CAST_SEGMENT_SIZE	(64 << 20)

/* What each member tells the others first. All is little-endian. */
struct cast_header {
	__u64 root, size, mode;
	__u64 place;		/* tells the member's file from the others of its host */
};

struct cast {
	const char *source, *dest;
	struct sluice_cast_params params;
	__u32 root;
	bool progress, quiet;
	struct sluice_group *group;
};

/* cast_transfer.c */
_Noreturn void cast_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void cast_run(const struct cast *cast);

/* cast_file.c */
int cast_source_open(const char *path, __u64 *size, mode_t *mode);
void cast_source_read(int fd, const char *path, char *buffer, size_t len);
__u64 cast_file_place(const char *path);
const char *cast_dest_choose(const char *path, const char *source);
void cast_dest_create(mode_t mode);
void cast_dest_write(const char *data, size_t len);
void cast_dest_sync(void);
void cast_dest_commit(void);
void cast_dest_discard(void);

#endif /* SLUICE_CLI_CAST_H */
