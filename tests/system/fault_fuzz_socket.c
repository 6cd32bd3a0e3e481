// SPDX-License-Identifier: GPL-2.0-only
/* The fuzzer's calls on sockets. */
#include "fallback.h"
#include "fault_fuzz.h"

/* A few, so that binds collide. */
#define FIRST_PORT	6100

static int any_socket(void)
{
	return below(SOCKETS);
}

static int doomed_socket(void)
{
	return victim(READY_SOCKETS, SOCKETS);
}

static bool is_listening(int fd)
{
	socklen_t len = sizeof(int);
	int listening;

	return !getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &len) && listening;
}

static long adopt(long fd)
{
	struct fuzz_socket *socket;
	int index;

	if (fd < 0)
		return fd;
	index = doomed_socket();
	socket = &fuzz.sockets[index];
	*socket = (struct fuzz_socket){ .partner = -1 };
	socket->v6 = get_int(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6;
	socket->stream = get_int(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
	return CALL((move_fd(fd, SOCKET_FD(index)), 0));
}

static struct address address_for(const struct fuzz_socket *socket, bool local, int port)
{
	if (socket->v6 == ONE_IN(30))
		return address(local ? "127.0.0.1" : OTHER_IP, port);
	if (ONE_IN(2))
		return address(local ? "::1" : server ? "fd01::2" : "fd01::1", port);
	return address(local ? "::ffff:127.0.0.1" : server ? "::ffff:" CLIENT_IP :
							     "::ffff:" SERVER_IP, port);
}

/* An anchor of the socket's type, in either guest. */
static struct address destination(const struct fuzz_socket *socket)
{
	enum kind kind = socket->stream ? STREAM : ONE_IN(2) ? CONNECTED : CONNECTIONLESS;
	bool local = ONE_IN(2);
	struct address to;

	to = address_for(socket, local, (local ? fuzz.own_ports : fuzz.other_ports)[kind]);
	if (ONE_IN(20))
		to.len = below(to.len);
	return to;
}

static long perhaps_with_tcp(long fd)
{
	if (fd >= 0 && ONE_IN(2))
		setsockopt(fd, SOL_SLUICE, SLUICE_SO_TCP, &(int){ 1 }, sizeof(int));
	if (fd >= 0 && ONE_IN(3))
		set_destination(fd, ONE_IN(2) ? "0.0.0.0" : "::", 0);
	return fd;
}

long fuzz_socket(void)
{
	struct sluice_socket_args args = {
		.family = ANY_OF(AF_INET, AF_INET6),
		.type = ANY_OF(SOCK_STREAM, SOCK_RDM),
		.flags = SLUICE_SOCKET_NONBLOCK,
	};

	if (ONE_IN(2))
		return adopt(perhaps_with_tcp(CALL(socket(args.family, args.type |
							  (ONE_IN(8) ? 0 : SOCK_NONBLOCK),
							  IPPROTO_SLUICE))));
	spoil(&args, sizeof(args));
	return adopt(fuzz_ioctl(RING_FD(below(RINGS)), SLUICE_IOC_SOCKET, &args));
}

long fuzz_bind(void)
{
	int index = doomed_socket(), port = ONE_IN(2) ? 0 : FIRST_PORT + below(3);
	const struct fuzz_socket *socket = &fuzz.sockets[index];
	struct address addr = address_for(socket, true, port);

	if (!ONE_IN(3))
		addr = address(socket->v6 ? "::" : ONE_IN(2) ? OWN_IP : "0.0.0.0", port);
	if (ONE_IN(20))
		addr.len = below(200);
	return CALL(bind(SOCKET_FD(index), place(&addr, sizeof(addr)), addr.len));
}

long fuzz_listen(void)
{
	int index = doomed_socket();

	return CALL(listen(SOCKET_FD(index), ONE_IN(4) ? odd_number() : below(4)));
}

/* Aims @to at a listener that the calls have made, and returns a descriptor that holds that. */
static int hold_listener(const struct fuzz_socket *socket, struct address *to)
{
	for (int i = READY_SOCKETS; i < SOCKETS; i++) {
		struct address own = { .len = sizeof(own.v6) };
		int fd;

		if (fuzz.sockets[i].stream != socket->stream || !is_listening(SOCKET_FD(i)))
			continue;
		fd = dup(SOCKET_FD(i));
		if (!getsockname(fd, &own.any, &own.len) && is_listening(fd))
			*to = address_for(socket, true, port_of(&own));
		return fd;
	}
	return -1;
}

long fuzz_connect(void)
{
	int index = doomed_socket();
	struct address to = destination(&fuzz.sockets[index]);
	int held = ONE_IN(2) ? hold_listener(&fuzz.sockets[index], &to) : -1;
	long result;

	if (ONE_IN(5))
		to = (struct address){ .any.sa_family = AF_UNSPEC, .len = sizeof(to.any) };
	result = CALL(connect(SOCKET_FD(index), place(&to, sizeof(to)), to.len));
	if (result && errno == EINPROGRESS)
		result = 0;
	if (held >= 0)
		CALL(close(held));
	return result;
}

long fuzz_accept(void)
{
	int fd = ONE_IN(3) ? SOCKET_FD(doomed_socket()) : fuzz.anchors[ANY_OF(STREAM, CONNECTED)];
	socklen_t len = below(40);

	return adopt(CALL(accept4(fd, some_memory(len), &len, SOCK_NONBLOCK)));
}

long fuzz_shutdown(void)
{
	int index = doomed_socket();

	return CALL(shutdown(SOCKET_FD(index), ONE_IN(12) ? odd_number() : below(3)));
}

long fuzz_close(void)
{
	int index = doomed_socket();

	return CALL(close(SOCKET_FD(index)));
}

/* Not those that send packets of their own, name other hosts or take descriptors. */
static bool is_ours_to_set(int level, int name)
{
	if (level == SOL_SOCKET)
		return name != SO_ATTACH_BPF && name != SO_ATTACH_REUSEPORT_EBPF;
	if (level == SOL_IP)
		return name != IP_OPTIONS && (name < IP_ADD_MEMBERSHIP || name > MCAST_MSFILTER);
	return level != SOL_IPV6 ||
	       (name != IPV6_JOIN_GROUP && name != IPV6_JOIN_ANYCAST && name != IPV6_RTHDR &&
		name != IPV6_2292PKTOPTIONS && (name < 32 || name > MCAST_MSFILTER));
}

static void choose_option(int *level, int *name)
{
	*level = ANY_OF(SOL_SOCKET, SOL_SOCKET, SOL_TCP, SOL_SLUICE, SOL_IP, SOL_IPV6);
	*name = below(*level == SOL_SLUICE ? 11 : *level == SOL_TCP ? 38 :
		      *level == SOL_IP ? 53 : 80);
	if (*level == SOL_SOCKET && ONE_IN(2))
		*name = ANY_OF(SO_SNDBUF, SO_RCVBUF, SO_RCVLOWAT, SO_LINGER, SO_REUSEADDR,
			       SO_REUSEPORT, SO_RCVTIMEO, SO_SNDTIMEO, SO_ERROR);
}

long fuzz_setsockopt(void)
{
	int index = ONE_IN(2) ? any_socket() : doomed_socket(), level, name;
	int value[4] = { ONE_IN(3) ? odd_number() : below(ANY_OF(2, 32, 100000)) };
	socklen_t len = ONE_IN(12) ? below(sizeof(value)) : sizeof(value);

	do
		choose_option(&level, &name);
	while (!is_ours_to_set(level, name));
	if (name == SO_LINGER)
		value[1] = below(2);
	if (ONE_IN(50))
		len = odd_number();
	return CALL(setsockopt(SOCKET_FD(index), level, name, place(value, sizeof(value)), len));
}

long fuzz_getsockopt(void)
{
	socklen_t len = ONE_IN(12) ? odd_number() : (uint64_t)ANY_OF(4, 4, 16, 256, below(8));
	int level, name;

	choose_option(&level, &name);
	return CALL(getsockopt(SOCKET_FD(any_socket()), level, name, some_memory(256),
			       place(&len, sizeof(len))));
}

static void add_vectors(struct msghdr *header, struct iovec vectors[3])
{
	header->msg_iov = vectors;
	header->msg_iovlen = ANY_OF(1, 1, 1, 2, 3, below(2));
	for (size_t i = 0; i < header->msg_iovlen; i++) {
		vectors[i].iov_len = some_length();
		vectors[i].iov_base = some_memory(vectors[i].iov_len);
	}
	/* It ends at the guard page. */
	if (ONE_IN(100))
		vectors[0] = (struct iovec){ fuzz.memory + FUZZ_MEMORY - PAGE, odd_number() };
}

static int some_flags(int usual)
{
	return (ONE_IN(16) ? 0 : MSG_DONTWAIT) | (ONE_IN(3) ? usual : 0) |
	       (ONE_IN(16) ? 1U << below(32) : 0);
}

long fuzz_sendmsg(void)
{
	int index = any_socket(), flags = some_flags(ANY_OF(MSG_MORE, MSG_EOR, MSG_NOSIGNAL));
	const struct fuzz_socket *socket = &fuzz.sockets[index];
	struct address to = destination(socket);
	union controls controls = {};
	struct msghdr header = { .msg_control = &controls };
	struct iovec vectors[3];

	add_vectors(&header, vectors);
	if (ONE_IN(2))
		add_control(&header, SLUICE_CMSG_TAG, below(4));
	if (socket->peer ? !ONE_IN(3) : ONE_IN(30)) {
		add_control(&header, SLUICE_CMSG_PEER, socket->peer);
	} else if (socket->peer || ONE_IN(index < READY_SOCKETS ? 30 : 2)) {
		header.msg_name = &to;
		header.msg_namelen = to.len;
	}
	spoil(&controls, sizeof(controls));
	if (ONE_IN(30))
		header.msg_controllen = below(sizeof(controls));
	header.msg_control = place(&controls, sizeof(controls));
	return CALL(sendmsg(SOCKET_FD(index), &header, flags));
}

long fuzz_recvmsg(void)
{
	int fd = ONE_IN(8) ? fuzz.anchors[CONNECTIONLESS] : SOCKET_FD(any_socket());
	int flags = some_flags(ANY_OF(MSG_PEEK, MSG_TRUNC, MSG_WAITALL, MSG_ERRQUEUE));
	struct msghdr header = { .msg_namelen = below(40), .msg_controllen = below(80) };
	struct iovec vectors[3];

	add_vectors(&header, vectors);
	header.msg_name = some_memory(header.msg_namelen);
	header.msg_control = some_memory(header.msg_controllen);
	return CALL(recvmsg(fd, place(&header, sizeof(header)), flags));
}

long fuzz_poll(void)
{
	struct pollfd all[SOCKETS + RINGS];

	for (int i = 0; i < COUNT(all); i++)
		all[i] = (struct pollfd){ i < SOCKETS ? SOCKET_FD(i) : RING_FD(i - SOCKETS),
					  below(0x4000), 0 };
	return CALL(poll(all, COUNT(all), 1));
}

long fuzz_queue_ioctl(void)
{
	unsigned long request = ANY_OF(SIOCINQ, SIOCOUTQ, SIOCOUTQNSD, SIOCATMARK, FIONBIO,
				       _IO(SLUICE_IOC_TYPE, below(256)));
	int value = !ONE_IN(4);

	return CALL(ioctl(SOCKET_FD(any_socket()), request, place(&value, sizeof(value))));
}

long fuzz_peer_ioctl(void)
{
	unsigned long request = ANY_OF(SLUICE_IOC_ADD_PEER, SLUICE_IOC_ADD_PEER,
				       SLUICE_IOC_GET_PEER, SLUICE_IOC_REMOVE_PEER);
	int index = request == SLUICE_IOC_REMOVE_PEER ? doomed_socket() : any_socket();
	struct fuzz_socket *socket = &fuzz.sockets[index];
	struct sluice_peer peer = { .id = ONE_IN(2) ? socket->peer : 0 };
	struct address to = destination(socket);
	long result;

	memcpy(&peer.address, &to, sizeof(to.v6));
	spoil(&peer.id, sizeof(peer) - sizeof(peer.address));
	result = fuzz_ioctl(SOCKET_FD(index), request, &peer);
	if (!result && index >= READY_SOCKETS)
		socket->peer = peer.id;
	return result;
}

long fuzz_flush(void)
{
	int index = any_socket();
	struct sluice_flush_args args = {
		.peer = ONE_IN(2) ? fuzz.sockets[index].peer : 0,
		.flags = ONE_IN(2) ? SLUICE_FLUSH_NOWAIT : 0,
	};

	spoil(&args, sizeof(args));
	return fuzz_ioctl(SOCKET_FD(index), SLUICE_IOC_FLUSH, &args);
}
