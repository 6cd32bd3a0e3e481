/* SPDX-License-Identifier: GPL-2.0-only */
/* Tracepoints. Documentation/operation.md lists them. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM sluice

#if !defined(SLUICE_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define SLUICE_TRACE_H

#include <linux/tracepoint.h>

struct sluice_attempt;
struct sluice_channel;
struct sluice_conn;
struct sluice_cqe;
struct sluice_frame;
struct sluice_link;
struct sluice_path;

#define sluice_show_link_state(value) \
	__print_symbolic(value, \
			 { 0, "idle" }, { 1, "dialing" }, { 2, "accepting" }, \
			 { 3, "up" }, { 4, "interrupted" }, { 5, "suspended" }, \
			 { 6, "resuming" }, { 7, "broken" }, { 8, "dead" })

#define sluice_show_channel_state(value) \
	__print_symbolic(value, \
			 { 0, "new" }, { 1, "opening" }, { 2, "open" }, \
			 { 3, "resetting" }, { 4, "ended" })

#define sluice_show_frame(value) \
	__print_symbolic(value, \
			 { 1, "OPEN" }, { 2, "ACCEPT" }, { 3, "DATA" }, \
			 { 4, "WINDOW" }, { 5, "FIN" }, { 6, "CLOSE" }, \
			 { 7, "RESET" }, { 8, "RECEIPT" }, { 9, "CALL" }, \
			 { 10, "ANSWER" }, { 11, "ADDRESSES" }, { 12, "RELEASE" })

#define sluice_show_cm_msg(value) \
	__print_symbolic(value, \
			 { 1, "HELLO" }, { 2, "WELCOME" }, { 3, "QUERY" }, \
			 { 4, "REPLY" }, { 5, "RMA_CONNECT" }, { 6, "RESUME" }, \
			 { 7, "RESUMED" })

#define sluice_show_cm_status(value) \
	__print_symbolic(value, \
			 { 1, "VERSION" }, { 2, "INVALID" }, { 3, "CONFIRMED" }, \
			 { 4, "UNKNOWN" }, { 5, "UNCONFIRMED" }, { 6, "COLLISION" }, \
			 { 7, "BUSY" }, { 8, "FORBIDDEN" }, { 9, "LIMIT" })

TRACE_EVENT(sluice_link_state,
	    TP_PROTO(const struct sluice_link *link, int state),
	    TP_ARGS(link, state),
	    TP_STRUCT__entry(__field(u64, link)
			     __array(u8, remote, 16)
			     __field(u8, old)
			     __field(u8, state)),
	    TP_fast_assign(__entry->link = link->id;
			   memcpy(__entry->remote, &link->via.remote, 16);
			   __entry->old = link->state;
			   __entry->state = state;),
	    TP_printk("link=%llu remote=%pI6c %s -> %s",
		      __entry->link, __entry->remote,
		      sluice_show_link_state(__entry->old),
		      sluice_show_link_state(__entry->state)));

TRACE_EVENT(sluice_link_error,
	    TP_PROTO(const struct sluice_link *link, int err, const char *reason),
	    TP_ARGS(link, err, reason),
	    TP_STRUCT__entry(__field(u64, link)
			     __field(int, err)
			     __array(char, reason, 64)),
	    TP_fast_assign(__entry->link = link->id;
			   __entry->err = err;
			   strscpy(__entry->reason, reason, 64);),
	    TP_printk("link=%llu err=%d %s",
		      __entry->link, __entry->err, __entry->reason));

TRACE_EVENT(sluice_link_fault,
	    TP_PROTO(const struct sluice_link *link, int fault),
	    TP_ARGS(link, fault),
	    TP_STRUCT__entry(__field(u64, link)
			     __array(u8, remote, 16)
			     __field(u32, seq)
			     __field(u32, offset)
			     __array(char, reason, 64)),
	    TP_fast_assign(__entry->link = link->id;
			   memcpy(__entry->remote, &link->via.remote, 16);
			   __entry->seq = link->flow.done;
			   __entry->offset = link->rx.offset;
			   strscpy(__entry->reason, sluice_fault_name(fault), 64);),
	    TP_printk("link=%llu remote=%pI6c seq=%u offset=%u %s",
		      __entry->link, __entry->remote, __entry->seq, __entry->offset,
		      __entry->reason));

TRACE_EVENT(sluice_refusal,
	    TP_PROTO(const struct sluice_path *path, int kind, int verdict),
	    TP_ARGS(path, kind, verdict),
	    TP_STRUCT__entry(__array(u8, local, 16)
			     __array(u8, remote, 16)
			     __field(u8, kind)
			     __field(u8, verdict)),
	    TP_fast_assign(memcpy(__entry->local, &path->local, 16);
			   memcpy(__entry->remote, &path->remote, 16);
			   __entry->kind = kind;
			   __entry->verdict = verdict;),
	    TP_printk("local=%pI6c remote=%pI6c %s: %s",
		      __entry->local, __entry->remote,
		      sluice_show_cm_msg(__entry->kind),
		      sluice_show_cm_status(__entry->verdict)));

TRACE_EVENT(sluice_attempt,
	    TP_PROTO(const struct sluice_link *link, const struct sluice_attempt *attempt),
	    TP_ARGS(link, attempt),
	    TP_STRUCT__entry(__field(u64, link)
			     __array(u8, local, 16)
			     __array(u8, remote, 16)
			     __field(u32, generation)
			     __field(int, err)),
	    TP_fast_assign(__entry->link = link->id;
			   memcpy(__entry->local, &attempt->path.local, 16);
			   memcpy(__entry->remote, &attempt->path.remote, 16);
			   __entry->generation = attempt->generation;
			   __entry->err = attempt->error;),
	    TP_printk("link=%llu local=%pI6c remote=%pI6c generation=%u err=%d",
		      __entry->link, __entry->local, __entry->remote,
		      __entry->generation, __entry->err));

TRACE_EVENT(sluice_channel_state,
	    TP_PROTO(const struct sluice_channel *ch, int state),
	    TP_ARGS(ch, state),
	    TP_STRUCT__entry(__field(u64, link)
			     __field(u32, channel)
			     __field(int, err)
			     __field(u16, local_port)
			     __field(u16, remote_port)
			     __field(u8, old)
			     __field(u8, state)),
	    TP_fast_assign(__entry->link = ch->link->id;
			   __entry->channel = ch->id;
			   __entry->err = ch->error;
			   __entry->local_port = ch->ends.local_port;
			   __entry->remote_port = ch->ends.remote_port;
			   __entry->old = ch->state;
			   __entry->state = state;),
	    TP_printk("link=%llu channel=%#x ports=%u:%u err=%d %s -> %s",
		      __entry->link, __entry->channel,
		      __entry->local_port, __entry->remote_port, __entry->err,
		      sluice_show_channel_state(__entry->old),
		      sluice_show_channel_state(__entry->state)));

DECLARE_EVENT_CLASS(sluice_frame_class,
		    TP_PROTO(const struct sluice_link *link,
			     const struct sluice_frame *frame),
		    TP_ARGS(link, frame),
		    TP_STRUCT__entry(__field(u64, link)
				     __field(u32, channel)
				     __field(u32, window)
				     __field(u32, len)
				     __field(u8, type)
				     __field(u8, flags)),
		    TP_fast_assign(__entry->link = link->id;
				   __entry->channel = frame->channel;
				   __entry->window = frame->window;
				   __entry->len = frame->len;
				   __entry->type = frame->type;
				   __entry->flags = frame->flags;),
		    TP_printk("link=%llu %s flags=%#x channel=%#x window=%u len=%u",
			      __entry->link, sluice_show_frame(__entry->type), __entry->flags,
			      __entry->channel, __entry->window, __entry->len));

DEFINE_EVENT(sluice_frame_class, sluice_frame_in,
	     TP_PROTO(const struct sluice_link *link, const struct sluice_frame *frame),
	     TP_ARGS(link, frame));

DEFINE_EVENT(sluice_frame_class, sluice_frame_out,
	     TP_PROTO(const struct sluice_link *link, const struct sluice_frame *frame),
	     TP_ARGS(link, frame));

/* @count is the size of a receive, or the number of sends or RMA requests completed so far. */
TRACE_EVENT(sluice_completion,
	    TP_PROTO(const struct sluice_conn *conn, bool receive, int status, u32 count),
	    TP_ARGS(conn, receive, status, count),
	    TP_STRUCT__entry(__field(const void *, conn)
			     __field(u32, count)
			     __field(u8, status)
			     __field(bool, receive)),
	    TP_fast_assign(__entry->conn = conn;
			   __entry->count = count;
			   __entry->status = status;
			   __entry->receive = receive;),
	    TP_printk("conn=%p %s status=%u count=%u",
		      __entry->conn, __entry->receive ? "receive" : "send",
		      __entry->status, __entry->count));

TRACE_EVENT(sluice_conn_error,
	    TP_PROTO(const struct sluice_conn *conn, int err),
	    TP_ARGS(conn, err),
	    TP_STRUCT__entry(__field(const void *, conn)
			     __field(int, err)),
	    TP_fast_assign(__entry->conn = conn;
			   __entry->err = err;),
	    TP_printk("conn=%p err=%d",
		      __entry->conn, __entry->err));

TRACE_EVENT(sluice_ring_completion,
	    TP_PROTO(const struct sluice_cqe *cqe),
	    TP_ARGS(cqe),
	    TP_STRUCT__entry(__field(u64, cookie)
			     __field(s64, result)
			     __field(u32, socket)
			     __field(u16, op)
			     __field(u16, flags)),
	    TP_fast_assign(__entry->cookie = cqe->cookie;
			   __entry->result = cqe->result;
			   __entry->socket = cqe->socket;
			   __entry->op = cqe->op;
			   __entry->flags = cqe->flags;),
	    TP_printk("op=%u flags=%#x socket=%u cookie=%#llx result=%lld",
		      __entry->op, __entry->flags, __entry->socket,
		      __entry->cookie, __entry->result));

#endif /* SLUICE_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH core
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
