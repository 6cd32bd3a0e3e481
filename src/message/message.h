/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Message sockets, as the rest of the socket layer sees them. What it calls for
 * every socket does nothing for a stream, which has no mailbox.
 */
#ifndef SLUICE_SOCKET_MESSAGE_H
#define SLUICE_SOCKET_MESSAGE_H

#include "channel/message.h"
#include "socket/internal.h"

/* mailbox.c */
int sluice_mailbox_create(struct sock *sk);
void sluice_mailbox_destroy(struct sock *sk);
void sluice_mailbox_resume(struct sock *sk);
unsigned int sluice_mailbox_note(struct sock *sk, const struct sluice_channel *ch,
				 unsigned int events);
void sluice_mailbox_describe(struct sock *sk, struct sluice_socket_entry *entry);
void sluice_mailbox_set_timeout(struct sock *sk, unsigned long timeout);
void sluice_mailbox_push(struct sock *sk);
int sluice_mailbox_prepare(struct sock *sk, struct sluice_channel_config *config);
void sluice_mailbox_connect(struct sock *sk, struct sluice_channel *ch);
void sluice_mailbox_disconnect(struct sock *sk);

/* endpoint.c */
int sluice_endpoint_start(struct sock *sk);
int sluice_endpoint_resume(struct sock *sk);
int sluice_endpoint_knock(struct sock *sk, struct sluice_channel *ch);
bool sluice_endpoint_is_open(struct sock *sk);
u32 sluice_mailbox_reads(struct sock *sk);
bool sluice_endpoint_is_used(struct sock *sk);
bool sluice_endpoint_has_channels(struct sock *sk);
s64 sluice_endpoint_peer_uid(struct sock *sk, u64 peer);
void sluice_endpoint_stop(struct sock *sk, int err, struct list_head *closed);
void sluice_endpoint_hand_over(struct sock *sk);

/* tap.c */
void sluice_mailbox_forget_passes(struct sock *sk);
int sluice_endpoint_grantee(struct sock *sk, u64 peer, struct sluice_grantee *grantee);

/* send.c, receive.c and ioctl.c */
int sluice_message_sendmsg(struct socket *sock, struct msghdr *msg, size_t len);
struct sluice_channel *sluice_message_channel(struct sock *sk, u64 peer);
int sluice_message_send_parcel(struct sock *sk, u64 peer, struct sluice_parcel *parcel);
bool sluice_message_send_small(struct sock *sk, u64 peer, struct sluice_parcel *parcel);
int sluice_message_recvmsg(struct socket *sock, struct msghdr *msg, size_t len, int flags);
__poll_t sluice_message_poll(struct file *file, struct socket *sock, poll_table *wait);
int sluice_message_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);
int sluice_message_compat_ioctl(struct socket *sock, unsigned int cmd, unsigned long arg);

#endif /* SLUICE_SOCKET_MESSAGE_H */
