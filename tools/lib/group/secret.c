// SPDX-License-Identifier: MIT
/* The file with a group's secret. */
#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <sys/stat.h>

#include "address.h"

#define BOM		"\xef\xbb\xbf"
/* Whoever poses as a member gets a proof, and can test guesses against it at leisure. */
#define SHORTEST	16
#define LONGEST		4096

static bool sluice_is_space(char c)
{
	return c && strchr(" \t\r\n", c);
}

/* Editors and shells add to the ends of a file, and not the same on every host. */
static int sluice_secret_derive(struct sluice_secret *secret, const char *text, size_t len,
				const char *path, struct sluice_why why)
{
	const char *end = text + len;

	if (len > LONGEST)
		return sluice_why(why, -EINVAL, "%s: a secret has at most %d bytes", path, LONGEST);
	if (len >= strlen(BOM) && !memcmp(text, BOM, strlen(BOM)))
		text += strlen(BOM);
	while (text < end && sluice_is_space(*text))
		text++;
	while (text < end && sluice_is_space(end[-1]))
		end--;
	if (end - text < SHORTEST)
		return sluice_why(why, -EINVAL,
				  "%s: a secret needs %d bytes or more, as from 'openssl rand -hex 32'",
				  path, SHORTEST);
	crypto_generichash(secret->key, sizeof(secret->key), (const unsigned char *)text,
			   end - text, NULL, 0);
	secret->known = true;
	return 0;
}

int sluice_secret_read(struct sluice_secret *secret, const char *path, struct sluice_why why)
{
	FILE *file = fopen(path, "re");
	char text[LONGEST + 1];
	struct stat status;
	size_t len;
	int ret;

	if (!file)
		return sluice_why(why, -errno, "%s: %m", path);
	/* A buffer would keep a copy. */
	setbuf(file, NULL);
	len = fread(text, 1, sizeof(text), file);
	if (ferror(file) || fstat(fileno(file), &status))
		ret = sluice_why(why, -errno, "%s: %m", path);
	else if (status.st_mode & (S_IROTH | S_IWOTH))
		ret = sluice_why(why, -EINVAL, "%s is open to all users: run 'chmod o-rw' on it",
				 path);
	else
		ret = sluice_secret_derive(secret, text, len, path, why);
	sodium_memzero(text, sizeof(text));
	fclose(file);
	return ret;
}
