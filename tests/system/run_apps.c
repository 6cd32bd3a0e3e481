// SPDX-License-Identifier: GPL-2.0-only
/* Other people's programs under sluice run. Each has a script in tests/apps. */
#include "harness.h"

/* No connection that should have taken Sluice may have given it up. */
static long mishaps(void)
{
	return counter("fallback_rejected") + counter("fallback_silent") +
	       counter("fallback_remembered") + counter("fallback_no_device") +
	       counter("fallback_option") + counter("fallback_failed");
}

/* In both guests together, at least this many connections and bytes must take Sluice. */
static void run_app(const char *name, long connections, long bytes, bool tcp_clients)
{
	long accepts = counter("accepts"), received = counter("bytes_received");
	long tcp_accepts = counter("tcp_accepts"), before = mishaps();

	/* A guest that stalls must not send a connection to TCP. */
	set_sysctl("fallback_ms", 20000);
	RUN("%s/tests/apps/%s", getenv("TOP"), name);
	meet();
	accepts = counter("accepts") - accepts;
	received = counter("bytes_received") - received;
	tcp_accepts = counter("tcp_accepts") - tcp_accepts;
	count_verified(received);
	EQUAL(mishaps(), before);

	accepts += exchange(accepts);
	received += exchange(received);
	tcp_accepts += exchange(tcp_accepts);
	if (server)
		note("%ld connections and %ld KiB by Sluice, and %ld clients by TCP", accepts,
		     received / KIB, tcp_accepts);
	CHECK(accepts >= connections && received >= bytes);
	EQUAL(tcp_accepts > 0, tcp_clients);
}

TEST(run_app_socat, DEBIAN_KERNEL)
{
	run_app("socat", 1, 2 * MIB, false);
}

TEST(run_app_io_uring, DEBIAN_KERNEL)
{
	run_app("io_uring", 4, 2 * MIB, true);
}

TEST(run_app_redis, DEBIAN_KERNEL)
{
	run_app("redis", 50, MIB, true);
}

TEST(run_app_nginx, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("nginx", 20, 12 * MIB, true);
}

TEST(run_app_postgresql, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("postgresql", 4, MIB, true);
}

TEST(run_app_iperf3, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("iperf3", 6, 24 * MIB, false);
}

TEST(run_app_asyncio, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("asyncio", 20, 8 * MIB, false);
}

TEST(run_app_mpi, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("mpi", 2, 4 * MIB, false);
}

TEST(run_app_cpython_test_socket, DEBIAN_KERNEL | FULL_ONLY | LOCALHOST)
{
	run_app("cpython", 150, 10 * MIB, false);
}

TEST(run_app_asyncio_messages, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("asyncio_messages", 1, 4000000, false);
}

TEST(run_app_busybox, DEBIAN_KERNEL)
{
	run_app("busybox", 1, MIB, true);
}

TEST(run_app_etcd, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("etcd", 6, MIB, true);
}

TEST(run_app_grpc, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("grpc", 1, 4 * MIB, true);
}

TEST(run_app_haproxy, DEBIAN_KERNEL | FULL_ONLY | NEEDS_CX16)
{
	run_app("haproxy", 3, 3 * MIB, true);
}

TEST(run_app_go_connect, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("go_connect", 6600, 6600, true);
}

TEST(run_app_go_net, DEBIAN_KERNEL | FULL_ONLY | LOCALHOST)
{
	run_app("go_net", 1000, MIB, false);
}

TEST(run_app_systemd_activation, DEBIAN_KERNEL)
{
	run_app("activation", 2, 600000, true);
}

TEST(run_app_systemd_templates, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app("templates", 1, 10, true);
}

/* The server loads its module again, so only the client's counters last. */
static void run_app_across_reloads(const char *name, long bytes)
{
	long received = counter("bytes_received");
	char loader[256];

	reload_afterwards();
	snprintf(loader, sizeof(loader), "%s", read_text(MODULE_LOADER));
	write_afterwards(MODULE_LOADER, loader);
	set_sysctl("fallback_ms", 20000);
	RUN("%s/tests/apps/%s", getenv("TOP"), name);
	if (client) {
		received = counter("bytes_received") - received;
		CHECK(received >= bytes);
		count_verified(received);
	}
}

TEST(run_app_systemd_stock_units, DEBIAN_KERNEL | FULL_ONLY)
{
	run_app_across_reloads("units", 6 * 200000);
}

TEST(run_app_systemd_hook, DEBIAN_KERNEL | LOCALHOST)
{
	run_app_across_reloads("hook", 0);
}
