// SPDX-License-Identifier: GPL-2.0-only
/* Finding programs and the library to preload, and looking at a program before it is run. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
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

#define LIBRARY		"libsluice-preload.so"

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

static enum program_kind elf_kind(int fd, const ElfW(Ehdr) *header)
{
	extern const ElfW(Ehdr) __ehdr_start;
	bool dynamic = false, go = false;
	ElfW(Phdr) segment;

	if (header->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
	    header->e_machine != __ehdr_start.e_machine)
		return PROGRAM_FOREIGN;
	for (int i = 0; i < header->e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)) !=
		    sizeof(segment))
			return PROGRAM_DYNAMIC;
		dynamic |= segment.p_type == PT_INTERP;
		go |= segment.p_type == PT_NOTE && is_go_note(fd, &segment);
	}
	return go ? PROGRAM_GO : dynamic ? PROGRAM_DYNAMIC : PROGRAM_STATIC;
}

enum program_kind program_examine(char path[PATH_MAX])
{
	enum program_kind kind = PROGRAM_DYNAMIC;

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
			kind = elf_kind(fd, &start.elf);
		if (fd >= 0)
			close(fd);
		if (strncmp(start.line, "#!", 2))
			break;
		interpreter += strspn(interpreter, " \t");
		snprintf(path, PATH_MAX, "%.*s", (int)strcspn(interpreter, " \t\n"), interpreter);
	}
	return gains_privilege(path) ? PROGRAM_PRIVILEGED : kind;
}

const char *program_obstacle(enum program_kind kind)
{
	static const char * const obstacles[] = {
		[PROGRAM_STATIC] = "is linked statically",
		[PROGRAM_GO] = "is a Go program, which bypasses libc",
		[PROGRAM_FOREIGN] = "is for another architecture",
		[PROGRAM_PRIVILEGED] = "gains privileges when it starts",
	};

	return obstacles[kind];
}

const char *own_path(void)
{
	static char path[PATH_MAX];

	if (!realpath("/proc/self/exe", path))
		err(EXIT_FAILURE, "cannot find this command's own file");
	return path;
}

/* It lies under the lib beside our bin, both in a checkout and once installed. */
const char *preload_path(void)
{
	static char library[PATH_MAX];

	snprintf(library, sizeof(library), "%s/lib/sluice/" LIBRARY,
		 dirname(dirname(strdupa(own_path()))));
	if (access(library, R_OK))
		err(EXIT_FAILURE, "%s", library);
	if (strpbrk(library, " :"))
		errx(EXIT_FAILURE, "%s: the loader cannot preload from a path with ' ' or ':'",
		     library);
	return library;
}
