/* SPDX-License-Identifier: MIT */
/* Structures that a program may have been built with an older or a newer size of. */
#ifndef SLUICE_LIB_ABI_H
#define SLUICE_LIB_ABI_H

#include <errno.h>
#include <stddef.h>
#include <string.h>

/* The size that a structure had when @field was its last. */
#define SIZE_UP_TO(type, field)	(offsetof(type, field) + sizeof(((type *)0)->field))

/* An older program's is padded with zeros. A newer one's may ask for nothing unknown. */
static inline int sluice_struct_import(void *to, size_t known, size_t least, const void *from,
				       size_t size)
{
	const char *bytes = from;

	if (size < least)
		return -EINVAL;
	for (; size > known; size--) {
		if (bytes[size - 1])
			return -E2BIG;
	}
	memset(to, 0, known);
	memcpy(to, from, size);
	return 0;
}

/* It is cut, or padded with zeros, to fit. */
static inline void sluice_struct_export(void *to, size_t size, const void *from, size_t known)
{
	memset(to, 0, size);
	memcpy(to, from, size < known ? size : known);
}

#endif /* SLUICE_LIB_ABI_H */
