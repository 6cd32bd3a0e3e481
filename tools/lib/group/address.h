/* SPDX-License-Identifier: MIT */
/* Where members are: addresses, and the lists that give them. */
#ifndef SLUICE_GROUP_ADDRESS_H
#define SLUICE_GROUP_ADDRESS_H

#include <netdb.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>

#include "sluice_group.h"

#define SLUICE_ADDRESS_TEXT	80

union sluice_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Where to explain a failure. */
struct sluice_why {
	char *text;
	size_t size;
};

/* The members' addresses, by id. */
struct sluice_hosts {
	union sluice_address *addresses;
	__u32 count;
};

/* Both ends are zero if any port will do. */
struct sluice_ports {
	__u16 first, last;
};

#define SLUICE_SECRET_SIZE	32

/* What a group's proofs are keyed with. */
struct sluice_secret {
	bool known;
	unsigned char key[SLUICE_SECRET_SIZE];
};

/* address.c */
int sluice_why(struct sluice_why why, int error, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
socklen_t sluice_address_len(const union sluice_address *address);
__u16 sluice_address_port(const union sluice_address *address);
void sluice_address_set_port(union sluice_address *address, __u16 port);
struct sluice_ip sluice_address_ip(const union sluice_address *address);
union sluice_address sluice_address_make(struct sluice_ip ip, __u16 port, __u32 scope);
bool sluice_address_same_host(const union sluice_address *a, const union sluice_address *b);
bool sluice_address_is_loopback(const union sluice_address *address);
const char *sluice_address_format(const union sluice_address *address,
				  char text[SLUICE_ADDRESS_TEXT]);
int sluice_address_split(const char *text, char copy[NI_MAXHOST], char **host, char **port,
			 struct sluice_why why);
int sluice_address_resolve(union sluice_address *address, const char *host, bool *named,
			   struct sluice_why why);
int sluice_port_parse(__u16 *port, const char *text, struct sluice_why why);
int sluice_address_parse(union sluice_address *address, const char *text, bool *named,
			 struct sluice_why why);
int sluice_ports_parse(struct sluice_ports *ports, const char *text, struct sluice_why why);
int sluice_address_towards(union sluice_address *own, const union sluice_address *other);
int sluice_address_of_device(union sluice_address *own);
int sluice_address_leave_loopback(union sluice_address *address);

/* hostline.c */
/* @port is zero if the line gives none. */
typedef int sluice_host_fn(const char *host, __u16 port, __u32 slots, void *context,
			   struct sluice_why why);

int sluice_hostline_parse(char *text, sluice_host_fn *found, void *context, struct sluice_why why);

/* hosts.c */
int sluice_hosts_read(struct sluice_hosts *hosts, const char *path, __u16 first_port,
		      bool with_slots, struct sluice_why why);

/* secret.c */
int sluice_secret_read(struct sluice_secret *secret, const char *path, struct sluice_why why);

/* pmi.c */
int sluice_pmi_exchange(struct sluice_hosts *hosts, __u32 *rank, const union sluice_address *own,
			struct sluice_secret *secret, __u32 timeout_ms, struct sluice_why why);

#endif /* SLUICE_GROUP_ADDRESS_H */
