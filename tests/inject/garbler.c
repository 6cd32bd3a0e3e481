// SPDX-License-Identifier: GPL-2.0-only
/*
 * Does to a send what rxe does when it loses count of its packets. debugfs has
 * sluice_inject/garble, which takes one of these, for the next send that suits it:
 *
 * repeat	it comes twice
 * empty	one without its bytes comes first
 * stretch	some of its bytes come twice, and it still fits its receive
 * overrun	so many come twice that it is too long for any receive
 */
#include <linux/debugfs.h>

#include "fabric/internal.h"
#include "inject.h"

/* What a queue pair on rxe takes in one send. */
#define SLUICE_MAX_PIECES	(1 + SLUICE_PACKET_FRAGS)

enum sluice_garbling { SLUICE_WHOLE, SLUICE_REPEAT, SLUICE_EMPTY, SLUICE_STRETCH, SLUICE_OVERRUN };

static const char *const sluice_garbling_names[] = {
	"nothing", "repeat", "empty", "stretch", "overrun",
};

static int sluice_order;

/* How often the last piece must come again. */
static u32 sluice_garbler_copies(const struct ib_send_wr *wr, enum sluice_garbling how)
{
	if (how != SLUICE_OVERRUN)
		return 1;
	return DIV_ROUND_UP(SLUICE_BUFFER_SIZE, wr->sg_list[wr->num_sge - 1].length);
}

static bool sluice_garbler_suits(const struct ib_send_wr *wr, enum sluice_garbling how)
{
	u32 len = 0;

	if (!how || (wr->opcode != IB_WR_SEND && wr->opcode != IB_WR_SEND_WITH_IMM))
		return false;
	if (how < SLUICE_STRETCH)
		return true;
	for (int i = 0; i < wr->num_sge; i++)
		len += wr->sg_list[i].length;
	/* Stretching adds about a third at most. */
	if (how == SLUICE_STRETCH && len > SLUICE_BUFFER_SIZE / 4 * 3)
		return false;
	return len > SZ_2K &&
	       wr->num_sge + sluice_garbler_copies(wr, how) <= SLUICE_MAX_PIECES;
}

static noinline int sluice_garbler_lengthen(struct ib_qp *qp, struct ib_send_wr wr,
					    enum sluice_garbling how)
{
	u32 copies = sluice_garbler_copies(&wr, how), last = wr.num_sge - 1;
	struct ib_sge pieces[SLUICE_MAX_PIECES];

	memcpy(pieces, wr.sg_list, wr.num_sge * sizeof(*pieces));
	while (copies--)
		pieces[wr.num_sge++] = pieces[last];
	if (how == SLUICE_STRETCH)
		pieces[last].length = DIV_ROUND_UP(pieces[last].length, 3);
	wr.sg_list = pieces;
	return ib_post_send(qp, &wr, NULL);
}

int sluice_garbler_post(struct ib_qp *qp, const struct ib_send_wr *wr,
			const struct ib_send_wr **bad)
{
	int how = READ_ONCE(sluice_order);
	struct ib_send_wr first = *wr;

	if (!sluice_garbler_suits(wr, how) || cmpxchg(&sluice_order, how, SLUICE_WHOLE) != how)
		return ib_post_send(qp, wr, bad);
	if (how >= SLUICE_STRETCH)
		return sluice_garbler_lengthen(qp, *wr, how);

	first.send_flags &= ~IB_SEND_SIGNALED;
	if (how == SLUICE_EMPTY)
		first.num_sge = 0;
	return ib_post_send(qp, &first, NULL) ?: ib_post_send(qp, wr, bad);
}

static ssize_t sluice_garble_write(struct file *file, const char __user *from, size_t len,
				   loff_t *at)
{
	char text[16] = "";
	int how;

	if (len >= sizeof(text) || copy_from_user(text, from, len))
		return -EINVAL;
	how = sysfs_match_string(sluice_garbling_names, text);
	if (how < 0)
		return how;
	WRITE_ONCE(sluice_order, how);
	return len;
}

static const struct file_operations sluice_garble_fops = {
	.owner = THIS_MODULE,
	.write = sluice_garble_write,
};

void sluice_garbler_init(struct dentry *folder)
{
	debugfs_create_file("garble", 0200, folder, NULL, &sluice_garble_fops);
}
