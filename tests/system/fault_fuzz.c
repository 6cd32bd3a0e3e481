// SPDX-License-Identifier: GPL-2.0-only
/*
 * An unprivileged user makes random calls, mostly valid, from several threads in
 * both guests. Each round starts from working connections, and ends by closing
 * everything. $SEED chooses other calls; their interleaving is never the same.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "fault_fuzz.h"

#define THREADS		3
#define SPARE_ROUNDS	4
#define ROUND_CALLS	1500
#define TICK_MS		10
#define HANG_MS		30000
#define MEMLOCK		(16 * MIB)
/* More than the size that an ioctl's number can carry. */
#define SCRATCH		(20 * KIB)
#define KERNEL_ADDRESS	(-2L * MIB)
#define BYSTANDER	(NOBODY - 1)

#define KIND(name, weight) { #name, fuzz_##name, weight, 0, 0 }

static struct call_kind {
	const char *name;
	long (*make)(void);
	int weight;
	long made, succeeded;
} kinds[] = {
	KIND(socket, 8), KIND(bind, 4), KIND(listen, 2), KIND(connect, 10), KIND(accept, 6),
	KIND(shutdown, 2), KIND(close, 1), KIND(setsockopt, 12), KIND(getsockopt, 6),
	KIND(sendmsg, 24), KIND(recvmsg, 16), KIND(poll, 2), KIND(queue_ioctl, 3),
	KIND(peer_ioctl, 8), KIND(flush, 2), KIND(info, 1), KIND(list, 2), KIND(new_ring, 2),
	KIND(close_ring, 1), KIND(mmap, 2), KIND(attach, 6), KIND(detach, 2), KIND(register, 4),
	KIND(unregister, 2), KIND(grant, 6), KIND(submit, 40), KIND(wait, 3), KIND(positions, 1),
};

static struct worker {
	pthread_t thread;
	uint64_t random;
	char *scratch, *read_only;	/* two views of the same pages */
	_Atomic(const char *) doing;
	atomic_long since;		/* when its call began, or zero */
} workers[THREADS];

struct fuzz_state fuzz;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct worker *self;
static int calls_left;

void call_begins(void)
{
	pthread_mutex_unlock(&lock);
	self->since = now_ms();
}

long call_ends(long result)
{
	int error = errno;

	self->since = 0;
	pthread_mutex_lock(&lock);
	errno = error;
	return result;
}

uint32_t below(uint32_t bound)
{
	self->random = self->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return (self->random >> 32) * bound >> 32;
}

uint64_t odd_number(void)
{
	return ANY_OF(0, 1, 2, 7, 255, PAGE - 1, PAGE, 65536, 65537, INT32_MAX, 1L << 31,
		      UINT32_MAX, 1L << 32, INT64_MAX, INT64_MIN, -PAGE, -1, 1L << below(63));
}

size_t some_length(void)
{
	if (ONE_IN(60))
		return RENDEZVOUS_MIN - 1 + below(3);
	return below(ANY_OF(2, 64, 64, 512, COPY_MAX, 2 * COPY_MAX, 10 * KIB, 40 * KIB));
}

int victim(int ready, int all)
{
	return ONE_IN(fuzz.late ? 2 : 100) ? below(ready) : ready + below(all - ready);
}

void spoil(void *data, size_t size)
{
	size_t width = size % 8 || ONE_IN(2) ? 4 : 8;
	uint64_t value = odd_number();

	if (ONE_IN(12))
		memcpy((char *)data + below(size / width) * width, &value, width);
}

void *place(const void *data, size_t size)
{
	size_t offset = ONE_IN(8) ? below(8) : 0, room;

	if (ONE_IN(60))
		return (void *)ANY_OF(0, 1, KERNEL_ADDRESS, (long)self->scratch + SCRATCH);
	if (ONE_IN(60))
		offset = SCRATCH - below(size + 1);
	room = SCRATCH - offset;
	memset(self->scratch + offset, 0, room < KIB ? room : KIB);
	memcpy(self->scratch + offset, data, size < room ? size : room);
	return (ONE_IN(60) ? self->read_only : self->scratch) + offset;
}

void *some_memory(size_t len)
{
	if (ONE_IN(40))
		return (void *)ANY_OF(0, KERNEL_ADDRESS, (long)self->read_only,
				      (long)(fuzz.memory + FUZZ_MEMORY - len / 2));
	return fuzz.memory + below(FUZZ_MEMORY - len + 1);
}

long fuzz_ioctl(int fd, unsigned long request, void *args)
{
	size_t size = _IOC_SIZE(request), claimed = size;
	char *copy = place(args, size);
	long result;

	if (ONE_IN(16))
		claimed = ANY_OF(0, size - 1, size + 1, size + 8, _IOC_SIZEMASK);
	if (claimed > size && copy == self->scratch)
		copy[size] = ONE_IN(2);
	request = _IOC(ONE_IN(100) ? below(4) : _IOC_DIR(request), SLUICE_IOC_TYPE,
		       _IOC_NR(request), claimed);
	result = CALL(ioctl(fd, request, copy));
	if (result >= 0 && claimed >= size && (_IOC_DIR(request) & _IOC_READ))
		memcpy(args, copy, size);
	return result;
}

/* Closes what was at @to. */
void move_fd(int from, int to)
{
	OK(dup2(from, to));
	close(from);
}

static void *make_calls(void *worker)
{
	int total = 0;

	self = worker;
	for (int i = 0; i < COUNT(kinds); i++)
		total += kinds[i].weight;
	pthread_mutex_lock(&lock);
	while (calls_left-- > 0) {
		struct call_kind *kind = kinds;
		bool succeeded;

		for (int lot = below(total); lot >= kind->weight; kind++)
			lot -= kind->weight;
		fuzz.late = calls_left < ROUND_CALLS / 4;
		self->doing = kind->name;
		succeeded = kind->make() >= 0;
		kind->made++;
		kind->succeeded += succeeded;
	}
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* The sockets before or after their rings. */
static void *close_everything(void *worker)
{
	int first;

	self = worker;
	self->doing = "the last close";
	first = below(SOCKETS + RINGS);
	pthread_mutex_lock(&lock);
	for (int i = 0; i < SOCKETS + RINGS; i++) {
		int index = (first + i) % (SOCKETS + RINGS);

		if (index < SOCKETS)
			CALL(close(SOCKET_FD(index)));
		else
			drop_ring(index - SOCKETS);
	}
	for (int kind = 0; kind < KINDS; kind++)
		CALL(close(fuzz.anchors[kind]));
	pthread_mutex_unlock(&lock);
	return NULL;
}

static void do_nothing(int signal)
{
	(void)signal;
}

/* A call may block, but then a signal must end it. */
static void run_watched(void *(*work)(void *worker), int threads)
{
	for (int i = 0; i < threads; i++)
		EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	for (int joined = 0; joined < threads;) {
		sleep_ms(TICK_MS);
		for (int i = joined; i < threads; i++) {
			long since = workers[i].since, waited = since ? now_ms() - since : 0;

			if (waited > HANG_MS)
				FAIL("%s hangs", workers[i].doing);
			if (waited >= TICK_MS)
				pthread_kill(workers[i].thread, SIGUSR1);
		}
		joined += !pthread_tryjoin_np(workers[joined].thread, NULL);
	}
}

static void open_anchors(void)
{
	fuzz.anchors[STREAM] = listen_on("::", 0, 8);
	fuzz.anchors[CONNECTED] = message_listener("::", 8);
	fuzz.anchors[CONNECTIONLESS] = endpoint("::", 0);
	for (int kind = 0; kind < KINDS; kind++) {
		set_nonblocking(fuzz.anchors[kind]);
		fuzz.own_ports[kind] = local_port(fuzz.anchors[kind]);
		fuzz.other_ports[kind] = exchange(fuzz.own_ports[kind]);
	}
}

static void local_ends(const struct ring *ring, enum kind kind, struct end ends[2])
{
	const char *ip = "127.0.0.1";

	if (kind != CONNECTIONLESS) {
		int fd = kind == STREAM ? new_socket(ip, 0) : message_socket(ip);

		OK(connect_to(fd, ip, fuzz.own_ports[kind]));
		await_events(fuzz.anchors[kind], POLLIN);
		ends[0] = ring_attach(ring, fd, 0);
		ends[1] = ring_attach(ring, OK(accept(fuzz.anchors[kind], NULL, NULL)), 0);
		return;
	}
	for (int i = 0; i < 2; i++)
		ends[i] = ring_attach(ring, endpoint(ip, 0), i ? SLUICE_WATCH_EVENTS : 0);
	for (int i = 0; i < 2; i++) {
		struct address other = own_address(ends[!i].fd);

		ends[i].peer = add_peer(ends[i].fd, &other).id;
	}
}

static void enter_socket(const struct ring *ring, const struct end *end, int index, int partner)
{
	fuzz.sockets[index] = (struct fuzz_socket){
		.stream = end->stream,
		.partner = partner,
		.ring = partner >= 0,
		.id = end->id,
		.peer = end->peer,
		.given = ring_grant(ring, end, ring->arena, ALL_RIGHTS),
	};
	set_nonblocking(end->fd);
	move_fd(end->fd, SOCKET_FD(index));
}

/* The first ring has the sockets that cross the device, and the second those on localhost. */
static void prepare_round(void)
{
	struct ring *rings[READY_RINGS];

	memset(fuzz.rings, 0, sizeof(fuzz.rings));
	open_anchors();
	for (int i = 0; i < READY_RINGS; i++) {
		rings[i] = ring_open((struct sluice_ring_args){
			.sq_entries = 16,
			.recv_buffers = 8,
			.recv_buffer_size = BUFFER_SIZE,
			.send_pool_size = 64 * KIB,
		});
		rings[i]->arena = ring_register(rings[i], fuzz.memory, FUZZ_MEMORY,
						SLUICE_ACCESS_WRITE);
	}
	for (int kind = 0; kind < KINDS; kind++) {
		struct end remote = ring_pair(rings[0], kind, SLUICE_WATCH_UNCLAIMED), ends[2];
		int local = KINDS + 2 * kind;

		enter_socket(rings[0], &remote, kind, -1);
		fuzz.sockets[kind].held = ring_trade(rings[0], fuzz.sockets[kind].given);
		local_ends(rings[1], kind, ends);
		for (int i = 0; i < 2; i++)
			enter_socket(rings[1], &ends[i], local + i, local + !i);
		for (int i = 0; i < 2; i++)
			fuzz.sockets[local + i].held = fuzz.sockets[local + !i].given;
	}
	for (int i = READY_SOCKETS; i < SOCKETS; i++)
		fuzz.sockets[i] = (struct fuzz_socket){ .partner = -1 };
	for (int i = 0; i < READY_RINGS; i++) {
		fuzz.rings[i] = (struct fuzz_ring){
			.args = rings[i]->args,
			.map = (char *)rings[i]->state,
			.fill_tail = rings[i]->args.recv_buffers,
			.regions = { rings[i]->arena },
		};
		move_fd(rings[i]->fd, RING_FD(i));
		free(rings[i]);
	}
}

/* A region stays pinned while any operation or grant that uses it has not ended. */
static long pinned_bytes(void)
{
	struct sluice_region_args args = { .address = (uintptr_t)fuzz.memory, .len = 2 * MEMLOCK };
	struct ring *ring = ring_open((struct sluice_ring_args){ .sq_entries = 1 });

	FAILS(ioctl(ring->fd, SLUICE_IOC_REGISTER, &args), EDQUOT);
	ring_close(ring);
	return args.pinned;
}

static char *map_before_guard(size_t len, int flags)
{
	char *start = map_pages(len + PAGE, flags);

	OK(mprotect(start + len, PAGE, PROT_NONE));
	return start;
}

static void prepare_workers(long seed)
{
	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	signal(SIGPIPE, SIG_IGN);
	fuzz.memory = map_before_guard(FUZZ_MEMORY, MAP_PRIVATE);
	for (int i = 0; i < THREADS; i++) {
		struct worker *worker = &workers[i];

		worker->random = (seed * 2 * THREADS + 2 * i + server) * 0x9e3779b97f4a7c15ULL;
		worker->scratch = map_before_guard(SCRATCH, MAP_SHARED);
		worker->read_only = mremap(worker->scratch, 0, SCRATCH + PAGE, MREMAP_MAYMOVE);
		OK(mprotect(worker->read_only, SCRATCH, PROT_READ));
		OK(mprotect(worker->read_only + SCRATCH, PAGE, PROT_NONE));
	}
}

static void *send_until_told(void *fds)
{
	struct pollfd stop = { .fd = ((int *)fds)[1], .events = POLLIN };
	size_t sent = 0;

	for (; !OK(poll(&stop, 1, 50)); sent += 5000)
		send_pattern(*(int *)fds, sent, 5000);
	OK(shutdown(*(int *)fds, SHUT_WR));
	return (void *)sent;
}

/* Another user's transfer, both ways, until *@stop is closed. Then it calls exchange(). */
static pid_t start_bystander(int *stop)
{
	int fd = pair(), ends[2];
	pthread_t sender;
	long received;
	pid_t child;
	void *sent;

	OK(pipe(ends));
	child = OK(fork());
	if (child) {
		close(fd);
		close(ends[0]);
		*stop = ends[1];
		return child;
	}
	close(ends[1]);
	become(BYSTANDER);
	EQUAL(pthread_create(&sender, NULL, send_until_told, (int[]){ fd, ends[0] }), 0);
	received = recv_rest(fd, 0);
	EQUAL(pthread_join(sender, &sent), 0);
	CHECK(received);
	EQUAL(received, exchange((long)sent));
	_exit(0);
}

/* The threads' timing decides on the calls, so a short run may miss one. */
static bool either_guest_lacks_one(void)
{
	bool lacks = false;

	for (int i = 0; i < COUNT(kinds); i++)
		lacks |= !kinds[i].succeeded;
	for (int op = SLUICE_OP_SEND; op < COUNT(fuzz.completed); op++)
		lacks |= !fuzz.completed[op];
	return exchange(lacks) || lacks;
}

static void check_reach(void)
{
	long made = 0, succeeded = 0, completed = 0;

	for (int i = 0; i < COUNT(kinds); i++) {
		if (getenv("VERBOSE"))
			note("%s: %ld of %ld", kinds[i].name, kinds[i].succeeded, kinds[i].made);
		if (!kinds[i].succeeded)
			FAIL("none of %ld calls of %s succeeded", kinds[i].made, kinds[i].name);
		made += kinds[i].made;
		succeeded += kinds[i].succeeded;
	}
	for (int op = SLUICE_OP_SEND; op < COUNT(fuzz.completed); op++) {
		if (getenv("VERBOSE"))
			note("operation %d: %ld", op, fuzz.completed[op]);
		if (!fuzz.completed[op])
			FAIL("no operation %d succeeded", op);
		completed += fuzz.completed[op];
	}
	note("%ld of %ld calls succeeded, and %ld operations of rings", succeeded, made, completed);
	BETWEEN(100 * succeeded / made, 35, 90);
}

TEST(fault_fuzz_calls, SLUICE_ONLY)
{
	const struct rlimit memlock = { MEMLOCK, MEMLOCK };
	long seed = test_seed(), errors = counter("protocol_errors");
	long rounds = scaled(2, 6, 20);
	pid_t bystander;
	int stop;

	hold_timestamps();
	bystander = start_bystander(&stop);
	OK(setrlimit(RLIMIT_MEMLOCK, &memlock));
	become(NOBODY);
	prepare_workers(seed);
	for (; rounds > 0 || (rounds > -SPARE_ROUNDS && either_guest_lacks_one()); rounds--) {
		prepare_round();
		calls_left = ROUND_CALLS;
		meet();
		run_watched(make_calls, THREADS);
		meet();
		run_watched(close_everything, 1);
		meet();
		EVENTUALLY(!pinned_bytes());
	}
	meet();
	close(stop);
	join_child(bystander);
	/* No program can make its kernel break the protocol. */
	EQUAL(counter("protocol_errors"), errors);
	check_reach();
}
