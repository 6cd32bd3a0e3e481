// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice cat: runs both directions to their end, and shows the progress.
 *
 * Each direction has a thread and blocks, so neither can stall the other and the
 * flags of the standard descriptors, which others share, stay as they are.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cat.h"

#define PROGRESS_MS	250

struct transfer {
	struct cat *cat;
	bool receive_only, confirm, progress;
	double start;
};

static atomic_bool progress_shown;

void cat_warn(const char *what, const char *text)
{
	fprintf(stderr, "%ssluice: %s: %s\n", atomic_exchange(&progress_shown, false) ? "\n" : "",
		what, text);
}

/* The socket is set to reset on exit, so the peer cannot take a failure for the end. */
void cat_fail(const char *what, const char *text)
{
	cat_warn(what, text);
	_exit(EXIT_FAILURE);
}

void cat_check_connection(struct cat *cat)
{
	int error = take_error(cat->fd);

	if (error)
		cat_fail("connection", strerror(error));
}

static void *run_send(void *arg)
{
	const struct transfer *transfer = arg;
	struct cat *cat = transfer->cat;

	if (cat->mode->send && !transfer->receive_only)
		cat->mode->send(cat);
	if (cat->mode->connected && !transfer->confirm)
		shutdown(cat->fd, SHUT_WR);
	return NULL;
}

static void *run_receive(void *arg)
{
	const struct transfer *transfer = arg;
	struct cat *cat = transfer->cat;

	if (!cat->mode->receive)
		return NULL;
	cat->mode->receive(cat);
	/* Some file systems report a failed write only here. */
	if (close(dup(STDOUT_FILENO)))
		cat_fail("standard output", strerror(errno));
	if (transfer->confirm)
		shutdown(cat->fd, SHUT_WR);
	return NULL;
}

static void *run_drain(void *arg)
{
	const struct transfer *transfer = arg;

	if (transfer->cat->mode->drain)
		transfer->cat->mode->drain(transfer->cat);
	return NULL;
}

static void show_progress(const struct transfer *transfer)
{
	const struct cat *cat = transfer->cat;
	double elapsed = now() - transfer->start;
	char sent[32], received[32], rate[32];

	if (!transfer->progress || (cat->received && isatty(STDOUT_FILENO)))
		return;
	format_bytes(sent, sizeof(sent), cat->sent);
	format_bytes(received, sizeof(received), cat->received);
	format_bytes(rate, sizeof(rate), (cat->sent + cat->received) / (elapsed + 1e-6));
	fprintf(stderr, "\r%s sent, %s received in %.1f s, %s/s\033[K", sent, received, elapsed,
		rate);
	progress_shown = true;
}

static pthread_t start(void *(*run)(void *), struct transfer *transfer)
{
	pthread_t thread;
	int error = pthread_create(&thread, NULL, run, transfer);

	if (error)
		cat_fail("thread", strerror(error));
	return thread;
}

static bool join_within(pthread_t thread, int ms)
{
	struct timespec until;

	clock_gettime(CLOCK_MONOTONIC, &until);
	until.tv_nsec += ms * 1000000L;
	until.tv_sec += until.tv_nsec / 1000000000;
	until.tv_nsec %= 1000000000;
	return !pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &until);
}

static void await(pthread_t thread, const struct transfer *transfer, void (*check)(struct cat *))
{
	while (!join_within(thread, PROGRESS_MS)) {
		if (check)
			check(transfer->cat);
		show_progress(transfer);
	}
}

static bool input_is_null(void)
{
	struct stat input, null;

	return !fstat(STDIN_FILENO, &input) && !stat("/dev/null", &null) &&
	       S_ISCHR(input.st_mode) && input.st_rdev == null.st_rdev;
}

void cat_transfer(struct cat *cat)
{
	bool typed = isatty(STDIN_FILENO), printed = isatty(STDOUT_FILENO);
	bool receive_only = cat->mode->connected && (input_is_null() || (typed && !printed));
	struct transfer transfer = {
		.cat = cat,
		.receive_only = receive_only,
		/* Such a listener ends its half last, to tell the sender that all was written. */
		.confirm = receive_only && cat->options.listen,
		/* A line that redraws itself would garble what is typed or printed there. */
		.progress = !cat->options.quiet && isatty(STDERR_FILENO) &&
			    !(typed && (printed || !cat->mode->receive)),
		.start = now(),
	};
	pthread_t sender = start(run_send, &transfer);

	await(start(run_receive, &transfer), &transfer, NULL);
	/* With the receiver done, nobody else would notice a failure while input is idle. */
	await(sender, &transfer, cat->mode->check);
	await(start(run_drain, &transfer), &transfer, NULL);
	show_progress(&transfer);
	if (progress_shown)
		fputc('\n', stderr);
}
