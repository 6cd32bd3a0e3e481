// SPDX-License-Identifier: MIT
/*
 * Learning ranks, addresses and a secret from the launcher, through PMI-2.
 *
 * libpmi2 is loaded when it is needed, so that nothing else depends on it. Its calls
 * have no timeout and cannot be interrupted, so they run in a thread that can be left
 * behind. A process has one session with its launcher, which all its groups share.
 */
#include <dlfcn.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#include "group.h"

#define PMI_LIBRARY	"libpmi2.so.0"
#define PMI_KEY_SIZE	64
#define PMI_VALUE_SIZE	1024
/* The secret's key is made like those of the addresses, with a rank that no member has. */
#define SECRET_RANK	SLUICE_GROUP_MAX_MEMBERS

/* The thread has all of it to itself, but for @awaited. */
static struct {
	int (*Initialized)(void);
	int (*Init)(int *spawned, int *size, int *rank, int *appnum);
	int (*Finalize)(void);
	int (*Job_GetId)(char *id, int size);
	int (*Job_GetRank)(int *rank);
	int (*KVS_Put)(const char *key, const char *value);
	int (*KVS_Fence)(void);
	int (*KVS_Get)(const char *job, int source, const char *key, char *value, int size,
		       int *len);

	pid_t owner;		/* of the session, if this library began it */
	int rank, size;		/* of the job; zero until there is a session */
	unsigned int groups;	/* makes their keys differ */

	union sluice_address own;
	struct sluice_hosts hosts;
	struct sluice_secret secret;
	int awaited;		/* the rank that is being asked for, or -1 */
	int result;
	char why[SLUICE_WHY_SIZE];
} pmi;

/* Set while the thread runs, and so for good if it was left behind. */
static bool pmi_busy;

#define PMI_FAIL(error, ...) \
	sluice_why((struct sluice_why){ pmi.why, sizeof(pmi.why) }, error, __VA_ARGS__)
#define PMI_FIND(library, name)	(pmi.name = dlsym(library, "PMI2_" #name))

/* The launcher takes an exit without this for a crash. */
static void sluice_pmi_finalize(void)
{
	if (pmi.owner == getpid() && !__atomic_test_and_set(&pmi_busy, __ATOMIC_ACQUIRE))
		pmi.Finalize();
}

static int sluice_pmi_load(void)
{
	void *library;

	/* Without a launcher, libpmi2 would make up a job of one process. */
	if (!getenv("PMI_FD") && !getenv("PMI_PORT"))
		return PMI_FAIL(-ENOTCONN,
				"no host file or rendezvous address was given, and no launcher with "
				"PMI-2, such as mpiexec or srun --mpi=pmi2, started this process");
	library = dlopen(PMI_LIBRARY, RTLD_NOW);
	if (!library || !PMI_FIND(library, Initialized) || !PMI_FIND(library, Init) ||
	    !PMI_FIND(library, Finalize) || !PMI_FIND(library, Job_GetId) ||
	    !PMI_FIND(library, Job_GetRank) ||
	    !PMI_FIND(library, KVS_Put) || !PMI_FIND(library, KVS_Fence) ||
	    !PMI_FIND(library, KVS_Get))
		return PMI_FAIL(-ELIBACC, "starting under a launcher needs libpmi2: %s", dlerror());
	return 0;
}

static int sluice_pmi_begin(void)
{
	int ret = sluice_pmi_load(), unused;

	if (ret)
		return ret;
	if (pmi.Initialized()) {
		/* The session is the program's. PMI-2 gives the size only to whoever begins it. */
		if (pmi.Job_GetRank(&pmi.rank) || !getenv("PMI_SIZE"))
			return PMI_FAIL(-EPROTO, "the launcher does not give the job's size");
		pmi.size = atoi(getenv("PMI_SIZE"));
		return 0;
	}
	if (pmi.Init(&unused, &pmi.size, &pmi.rank, &unused))
		return PMI_FAIL(-EPROTO, "the launcher does not speak PMI-2 (try srun --mpi=pmi2)");
	pmi.owner = getpid();
	atexit(sluice_pmi_finalize);
	return 0;
}

static const char *sluice_pmi_key(char key[PMI_KEY_SIZE], int rank)
{
	snprintf(key, PMI_KEY_SIZE, "sluice-%u-%d", pmi.groups, rank);
	return key;
}

/* Only the job's processes can read what one of them has put. */
static int sluice_pmi_put_secret(void)
{
	char key[PMI_KEY_SIZE], value[2 * SLUICE_SECRET_SIZE + 1];

	randombytes_buf(pmi.secret.key, SLUICE_SECRET_SIZE);
	sodium_bin2hex(value, sizeof(value), pmi.secret.key, SLUICE_SECRET_SIZE);
	return pmi.KVS_Put(sluice_pmi_key(key, SECRET_RANK), value);
}

static int sluice_pmi_get_secret(const char *job)
{
	char key[PMI_KEY_SIZE], value[PMI_VALUE_SIZE];
	size_t size = 0;
	int len;

	if (pmi.KVS_Get(job, 0, sluice_pmi_key(key, SECRET_RANK), value, sizeof(value), &len) ||
	    sodium_hex2bin(pmi.secret.key, SLUICE_SECRET_SIZE, value, strlen(value), NULL, &size,
			   NULL) ||
	    size != SLUICE_SECRET_SIZE)
		return PMI_FAIL(-EPROTO, "the launcher has no secret from member 0");
	pmi.secret.known = true;
	return 0;
}

static int sluice_pmi_gather(void)
{
	char job[PMI_VALUE_SIZE], key[PMI_KEY_SIZE], value[PMI_VALUE_SIZE];
	bool named;
	int len;

	if (pmi.size < 1 || pmi.size > SLUICE_GROUP_MAX_MEMBERS || pmi.rank < 0 ||
	    pmi.rank >= pmi.size)
		return PMI_FAIL(-E2BIG, "a group cannot have rank %d of %d", pmi.rank, pmi.size);
	pmi.groups++;
	if (pmi.Job_GetId(job, sizeof(job)) ||
	    pmi.KVS_Put(sluice_pmi_key(key, pmi.rank), sluice_address_format(&pmi.own, value)) ||
	    (!pmi.rank && sluice_pmi_put_secret()) || pmi.KVS_Fence())
		return PMI_FAIL(-EPROTO, "the launcher has not taken this member's address");
	__atomic_store_n(&pmi.awaited, 0, __ATOMIC_RELAXED);
	if (sluice_pmi_get_secret(job))
		return -EPROTO;
	pmi.hosts = (struct sluice_hosts){ calloc(pmi.size, sizeof(pmi.own)), pmi.size };
	if (!pmi.hosts.addresses)
		return PMI_FAIL(-ENOMEM, "%m");
	for (int rank = 0; rank < pmi.size; rank++) {
		__atomic_store_n(&pmi.awaited, rank, __ATOMIC_RELAXED);
		if (pmi.KVS_Get(job, rank, sluice_pmi_key(key, rank), value, sizeof(value), &len) ||
		    sluice_address_parse(&pmi.hosts.addresses[rank], value, &named,
					 (struct sluice_why){ 0 })) {
			free(pmi.hosts.addresses);
			return PMI_FAIL(-EPROTO, "the launcher has no address of member %d", rank);
		}
	}
	return 0;
}

static void *sluice_pmi_run(void *unused)
{
	pmi.result = (pmi.size ? 0 : sluice_pmi_begin()) ?: sluice_pmi_gather();
	return unused;
}

/* On success the caller frees the addresses. A @secret that is known already is kept. */
int sluice_pmi_exchange(struct sluice_hosts *hosts, __u32 *rank, const union sluice_address *own,
			struct sluice_secret *secret, __u32 timeout_ms, struct sluice_why why)
{
	struct timespec deadline = sluice_timespec(sluice_deadline(timeout_ms * 1000ULL));
	pthread_t thread;
	int ret;

	if (__atomic_test_and_set(&pmi_busy, __ATOMIC_ACQUIRE))
		return sluice_why(why, -EBUSY, "another group still waits for the launcher");
	pmi.own = *own;
	pmi.awaited = -1;
	ret = sluice_thread_start(&thread, sluice_pmi_run, NULL);
	if (ret) {
		sluice_why(why, ret, "cannot start a thread: %m");
	} else if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &deadline)) {
		pthread_detach(thread);
		ret = __atomic_load_n(&pmi.awaited, __ATOMIC_RELAXED);
		if (ret < 0)
			return sluice_why(why, -ETIMEDOUT, "the launcher still waits for a member");
		return sluice_why(why, -ETIMEDOUT, "member %d has not come in time", ret);
	} else if (pmi.result) {
		ret = sluice_why(why, pmi.result, "%s", pmi.why);
	} else {
		*hosts = pmi.hosts;
		*rank = pmi.rank;
		if (!secret->known)
			*secret = pmi.secret;
	}
	sodium_memzero(&pmi.secret, sizeof(pmi.secret));
	__atomic_clear(&pmi_busy, __ATOMIC_RELEASE);
	return ret;
}
