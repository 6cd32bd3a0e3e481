// SPDX-License-Identifier: GPL-2.0-only
/*
 * Usage: mpi-job FOLDER LONGEST
 *
 * Makes rounds of sends and collectives of up to LONGEST words, and checks every word. After each
 * round, rank 0 writes the number of rounds to FOLDER/rounds. The job waits while FOLDER/hold
 * exists, and ends when FOLDER/stop does.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int rank, ranks, round_number;

static uint64_t word(int owner, long index)
{
	return (index * 0x9e3779b97f4a7c15ULL + owner) * (2 * round_number + 1);
}

static void fill(uint64_t *words, int owner, long count)
{
	for (long i = 0; i < count; i++)
		words[i] = word(owner, i);
}

static void expect(const char *step, uint64_t got, uint64_t wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: wrong result of %s in round %d\n", rank, step, round_number);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void make_round(uint64_t *out, uint64_t *in, int count)
{
	int step = 1 + round_number % (ranks - 1), from = (rank + ranks - step) % ranks;
	int root = round_number % ranks, share = count / ranks + 1;
	uint64_t sum;

	fill(out, rank, count + ranks);
	MPI_Sendrecv(out, count, MPI_UINT64_T, (rank + step) % ranks, 0, in, count, MPI_UINT64_T,
		     from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		expect("MPI_Sendrecv", in[i], word(from, i));

	MPI_Alltoall(out, share, MPI_UINT64_T, in, share, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int i = 0; i < share * ranks; i++)
		expect("MPI_Alltoall", in[i], word(i / share, rank * share + i % share));

	MPI_Allreduce(out, in, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		sum = 0;
		for (int owner = 0; owner < ranks; owner++)
			sum += word(owner, i);
		expect("MPI_Allreduce", in[i], sum);
	}

	MPI_Bcast(out, count, MPI_UINT64_T, root, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		expect("MPI_Bcast", out[i], word(root, i));
}

static int report_and_ask(void)
{
	FILE *file = fopen("rounds.new", "w");

	if (!file || fprintf(file, "%d\n", round_number) < 0 || fclose(file) ||
	    rename("rounds.new", "rounds"))
		MPI_Abort(MPI_COMM_WORLD, 1);
	while (!access("hold", F_OK))
		usleep(100000);
	return !access("stop", F_OK);
}

int main(int argc, char **argv)
{
	int longest = argc == 3 ? atoi(argv[2]) : 0, stop = 0;
	uint64_t *out, *in;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	out = calloc(longest + ranks, sizeof(*out));
	in = calloc(longest + ranks, sizeof(*in));
	if (!out || !in || longest < 1 || ranks < 2 || (!rank && chdir(argv[1])))
		MPI_Abort(MPI_COMM_WORLD, 2);
	while (!stop) {
		make_round(out, in, (longest >> 3 * (round_number % 4)) ?: 1);
		round_number++;
		stop = !rank && report_and_ask();
		MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
	}
	if (!rank)
		printf("%d rounds were right\n", round_number);
	free(out);
	free(in);
	return MPI_Finalize();
}
