// SPDX-License-Identifier: GPL-2.0-only
/*
 * Usage: connects ADDRESS PORT COUNT [ROUNDS]
 *
 * Makes that many connections, and prints the median time of socket() and connect() in
 * microseconds. On each it then asks for a greeting of one byte, which would be timed too if it came
 * unasked. Before each further round it reads a line.
 * connects.go is the same in Go.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long now_us(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static int compare(const void *a, const void *b)
{
	return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

static long time_connect(const struct sockaddr_in *to)
{
	long start = now_us(), took;
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char greeting;

	if (fd < 0 || connect(fd, (const struct sockaddr *)to, sizeof(*to)))
		err(1, "connect");
	took = now_us() - start;
	if (write(fd, "?", 1) != 1 || read(fd, &greeting, 1) != 1 || greeting != '!')
		errx(1, "no greeting");
	close(fd);
	return took;
}

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET };
	int count = argc > 3 ? atoi(argv[3]) : 0, rounds = argc > 4 ? atoi(argv[4]) : 1;
	long times[count > 0 ? count : 1];
	char line[16];

	if (count < 1 || inet_pton(AF_INET, argv[1], &to.sin_addr) != 1)
		errx(2, "usage: connects ADDRESS PORT COUNT [ROUNDS]");
	to.sin_port = htons(atoi(argv[2]));
	do {
		for (int i = 0; i < count; i++)
			times[i] = time_connect(&to);
		qsort(times, count, sizeof(*times), compare);
		printf("%ld\n", times[count / 2]);
		fflush(stdout);
	} while (--rounds && fgets(line, sizeof(line), stdin));
	return 0;
}
