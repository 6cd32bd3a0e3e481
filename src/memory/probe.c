// SPDX-License-Identifier: GPL-2.0-only
/*
 * Proving that a new stripe carries data. A path can pass the small packets of a dial and drop full
 * ones, as with a wrong MTU at a switch, and a program's WRITE that is lost there cannot be
 * repeated. So the initiator first asks for the key to some scratch memory, and WRITEs zeros to it.
 */
#include "internal.h"

/* More than a jumbo frame. */
#define SLUICE_PROBE_LEN	SZ_16K
#define SLUICE_PROBE_PAGES	DIV_ROUND_UP(SLUICE_PROBE_LEN, PAGE_SIZE)

static int sluice_probe_post(struct sluice_initiator *out, const struct sluice_wire_answer *answer)
{
	struct bio_vec zeros[SLUICE_PROBE_PAGES];
	struct sluice_rma_wr rma_wr = {
		.pages = zeros,
		.len = clamp_t(u64, le64_to_cpu(answer->value), 1, SLUICE_PROBE_LEN),
		.remote.key = le32_to_cpu(answer->key),
		.remote.flush_key = le32_to_cpu(answer->flush_key),
		.remote.address = le64_to_cpu(answer->address),
		.write = true,
	};
	int i, ret;

	for (i = 0; i < SLUICE_PROBE_PAGES; i++)
		zeros[i] = (struct bio_vec) { ZERO_PAGE(0), PAGE_SIZE, 0 };
	ret = sluice_conn_post_rma(out->conn, &rma_wr);
	return ret < 0 ? ret : sluice_conn_flush_rma(out->conn);
}

static enum sluice_fault sluice_probe_answered(struct sluice_rma *rma, struct sluice_call *call,
					       const struct sluice_wire_answer *answer)
{
	struct sluice_initiator *out = container_of(call, struct sluice_initiator, call);
	int err = sluice_call_status_errno(answer->status);

	if (out->up)
		err = err ?: sluice_probe_post(out, answer);
	if (out->up && err)
		sluice_initiator_fail(out, err);
	return SLUICE_OK;
}

/* Starts the probe of a stripe that has connected. Needs rma->lock. */
void sluice_probe_start(struct sluice_initiator *out)
{
	out->probing = true;
	sluice_stripe_call(out, SLUICE_CALL_PROBE, sluice_probe_answered);
}

/* Puts a stripe to work, when its probe's WRITE has completed. Needs rma->lock. */
void sluice_probe_completed(struct sluice_initiator *out)
{
	out->probing = false;
	out->completed++;
	if (out->up)
		out->rma->sched.stripes |= BIT(out->dial.slot);
}

/* Registers the scratch memory of @in, unless that has been done. For the work item. */
static struct sluice_key *sluice_probe_register(struct sluice_owner *in, u32 len)
{
	struct bio_vec pages[SLUICE_PROBE_PAGES];
	struct sluice_rma_wr rma_wr = { .pages = pages, .len = len, .write = true };
	struct sluice_key *key;
	int i;

	if (in->probe_key)
		return in->probe_key;
	if (!in->probe_page)
		in->probe_page = alloc_pages(GFP_KERNEL | __GFP_COMP | __GFP_ZERO,
					     get_order(SLUICE_PROBE_LEN));
	if (!in->probe_page)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < SLUICE_PROBE_PAGES; i++)
		pages[i] = (struct bio_vec) { in->probe_page + i, PAGE_SIZE, 0 };
	key = sluice_conn_reg_mr(in->conn, &rma_wr);
	in->probe_key = IS_ERR(key) ? NULL : key;
	return key;
}

/* Fills in the answer to a PROBE call for the connection of @in, and returns its status. */
enum sluice_call_status sluice_probe_serve(struct sluice_owner *in,
					   struct sluice_wire_answer *answer)
{
	u32 len = min_t(u32, SLUICE_PROBE_LEN, in->conn->key_pages << PAGE_SHIFT);
	struct sluice_key *key = sluice_probe_register(in, len);

	if (IS_ERR(key))
		return SLUICE_STATUS_NO_KEY;
	answer->key = cpu_to_le32(key->key);
	answer->flush_key = cpu_to_le32(key->flush_key);
	answer->address = cpu_to_le64(key->address);
	answer->value = cpu_to_le64(len);
	return SLUICE_STATUS_OK;
}

/* Frees the scratch memory of @in, whose connection has been halted. */
void sluice_probe_release(struct sluice_owner *in)
{
	if (in->probe_key)
		sluice_conn_dereg_mr(in->conn, in->probe_key);
	if (in->probe_page)
		put_page(in->probe_page);
	in->probe_key = NULL;
	in->probe_page = NULL;
}
