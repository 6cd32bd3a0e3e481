// SPDX-License-Identifier: MIT
/* The forms of fi_send(), fi_recv() and their tagged twins. An untagged message has the tag 0. */
#include "endpoint.h"

static uint64_t tx_flags(struct fid_ep *ep)
{
	return sfi_ep_of(ep)->tx_flags;
}

static ssize_t send_one(struct fid_ep *ep, const void *buf, size_t len, void *desc, uint64_t data,
			fi_addr_t to, uint64_t tag, void *context, uint64_t kind, uint64_t flags)
{
	struct iovec iov = { (void *)buf, len };
	struct fi_msg_tagged msg = { &iov, &desc, 1, to, tag, 0, context, data };

	return sfi_send(ep, &msg, kind, flags);
}

static struct fi_msg_tagged with_no_tag(const struct fi_msg *msg)
{
	return (struct fi_msg_tagged) {
		msg->msg_iov, msg->desc, msg->iov_count, msg->addr, 0, 0, msg->context, msg->data,
	};
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct fi_msg_tagged tagged = with_no_tag(msg);

	return sfi_receive(ep, &tagged, FI_MSG, flags);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t from, void *context)
{
	struct fi_msg msg = { iov, desc, count, from, context, 0 };

	return msg_recvmsg(ep, &msg, sfi_ep_of(ep)->rx_flags);
}

static ssize_t msg_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			void *context)
{
	return msg_recvv(ep, &(struct iovec) { buf, len }, &desc, 1, from, context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct fi_msg_tagged tagged = with_no_tag(msg);

	return sfi_send(ep, &tagged, FI_MSG, flags);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t to, void *context)
{
	return msg_sendmsg(ep, &(struct fi_msg) { iov, desc, count, to, context, 0 }, tx_flags(ep));
}

static ssize_t msg_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			void *context)
{
	return send_one(ep, buf, len, desc, 0, to, 0, context, FI_MSG, tx_flags(ep));
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			    uint64_t data, fi_addr_t to, void *context)
{
	return send_one(ep, buf, len, desc, data, to, 0, context, FI_MSG,
			tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
	return send_one(ep, buf, len, NULL, 0, to, 0, NULL, FI_MSG, SFI_INJECTED);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
			      fi_addr_t to)
{
	return send_one(ep, buf, len, NULL, data, to, 0, NULL, FI_MSG,
			SFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg sfi_msg_ops = {
	.size = sizeof(sfi_msg_ops),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return sfi_receive(ep, msg, FI_TAGGED, flags);
}

/* A default of FI_MULTI_RECV is meant for untagged receives. */
static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, from, tag, ignore, context, 0 };

	return tagged_recvmsg(ep, &msg, sfi_ep_of(ep)->rx_flags & ~FI_MULTI_RECV);
}

static ssize_t tagged_recv(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			   uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvv(ep, &(struct iovec) { buf, len }, &desc, 1, from, tag, ignore, context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return sfi_send(ep, msg, FI_TAGGED, flags);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t to, uint64_t tag, void *context)
{
	struct fi_msg_tagged msg = { iov, desc, count, to, tag, 0, context, 0 };

	return tagged_sendmsg(ep, &msg, tx_flags(ep));
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buf, size_t len, void *desc, fi_addr_t to,
			   uint64_t tag, void *context)
{
	return send_one(ep, buf, len, desc, 0, to, tag, context, FI_TAGGED, tx_flags(ep));
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buf, size_t len, void *desc,
			       uint64_t data, fi_addr_t to, uint64_t tag, void *context)
{
	return send_one(ep, buf, len, desc, data, to, tag, context, FI_TAGGED,
			tx_flags(ep) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to,
			     uint64_t tag)
{
	return send_one(ep, buf, len, NULL, 0, to, tag, NULL, FI_TAGGED, SFI_INJECTED);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buf, size_t len, uint64_t data,
				 fi_addr_t to, uint64_t tag)
{
	return send_one(ep, buf, len, NULL, data, to, tag, NULL, FI_TAGGED,
			SFI_INJECTED | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged sfi_tagged_ops = {
	.size = sizeof(sfi_tagged_ops),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
