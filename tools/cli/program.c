// SPDX-License-Identifier: GPL-2.0-only
/* Looking at a program before it is run. */
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "program.h"

/* The kernel's limits: a script's first line, and scripts that run scripts. */
#define FIRST_LINE	256
#define MAX_DEPTH	5

bool program_find(const char *name, char path[PATH_MAX])
{
	const char *folder = strchr(name, '/') ? "" : getenv("PATH") ?: "/bin:/usr/bin";
	int error = ENOENT;
	struct stat status;

	for (;;) {
		int len = strcspn(folder, ":");

		snprintf(path, PATH_MAX, "%.*s%s%s", len, folder, len ? "/" : "", name);
		if (*name && !stat(path, &status)) {
			if (S_ISREG(status.st_mode) && !access(path, X_OK))
				return true;
			error = EACCES;
		}
		if (!folder[len])
			break;
		folder += len + 1;
	}
	errno = error;
	return false;
}

/* The loader ignores LD_PRELOAD then. */
static bool gains_privilege(const char *path)
{
	struct stat status;

	if (stat(path, &status))
		return false;
	return ((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
	       ((status.st_mode & S_ISGID) && status.st_gid != getgid()) ||
	       (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

/* Go's linker always leaves a note with the build's id. */
static bool is_go_note(int fd, const ElfW(Phdr) *segment)
{
	struct {
		ElfW(Nhdr) header;
		char name[4];
	} note;

	for (size_t at = 0; at + sizeof(note) <= segment->p_filesz && at < 4096;) {
		if (pread(fd, &note, sizeof(note), segment->p_offset + at) != sizeof(note))
			break;
		if (!strncmp(note.name, "Go", sizeof(note.name)))
			return true;
		at += sizeof(note.header) + (note.header.n_namesz + 3UL) / 4 * 4 +
		      (note.header.n_descsz + 3UL) / 4 * 4;
	}
	return false;
}

static const char *elf_obstacle(int fd, const ElfW(Ehdr) *header)
{
	extern const ElfW(Ehdr) __ehdr_start;
	bool dynamic = false, go = false;
	ElfW(Phdr) segment;

	if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
	    header->e_machine != __ehdr_start.e_machine)
		return "is for another architecture";
	for (int i = 0; i < header->e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)) !=
		    sizeof(segment))
			return NULL;
		dynamic |= segment.p_type == PT_INTERP;
		go |= segment.p_type == PT_NOTE && is_go_note(fd, &segment);
	}
	return !dynamic ? "is linked statically" : go ? "is a Go program, which bypasses libc" : NULL;
}

const char *program_obstacle(char path[PATH_MAX])
{
	const char *why = NULL;

	for (int depth = 0; depth < MAX_DEPTH; depth++) {
		union {
			char line[FIRST_LINE + 1];
			ElfW(Ehdr) elf;
		} start = {};
		/* One that cannot be read may still be run. */
		int fd = open(path, O_RDONLY | O_CLOEXEC);
		const char *interpreter = start.line + 2;

		if (fd >= 0 && read(fd, start.line, FIRST_LINE) > 0 &&
		    !memcmp(start.line, ELFMAG, SELFMAG))
			why = elf_obstacle(fd, &start.elf);
		if (fd >= 0)
			close(fd);
		if (strncmp(start.line, "#!", 2))
			break;
		interpreter += strspn(interpreter, " \t");
		snprintf(path, PATH_MAX, "%.*s", (int)strcspn(interpreter, " \t\n"), interpreter);
	}
	return why ?: gains_privilege(path) ? "gains privileges when it starts" : NULL;
}
