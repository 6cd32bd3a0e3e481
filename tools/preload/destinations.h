/* SPDX-License-Identifier: MIT */
/* How `sluice run` tells its library what to do. */
#ifndef SLUICE_DESTINATIONS_H
#define SLUICE_DESTINATIONS_H

#include <linux/sluice.h>
#include <stddef.h>

#define VARIABLE_TO	"SLUICE_TO"
#define VARIABLE_STRICT	"SLUICE_STRICT"

struct destinations {
	unsigned int count;
	struct sluice_destination at[SLUICE_MAX_DESTINATIONS];
};

/* Adds the prefixes in @text. Returns NULL, or what is wrong with the entry at *@bad. */
const char *destinations_parse(struct destinations *list, const char *text, const char **bad,
			       int *bad_len);

#endif /* SLUICE_DESTINATIONS_H */
