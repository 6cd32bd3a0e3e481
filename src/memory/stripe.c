// SPDX-License-Identifier: GPL-2.0-only
/*
 * Stripes: RMA connections on a link's other paths, which share the work of large accesses.
 *
 * While large accesses run, the work item asks the link which paths qualify, and dials those. A
 * stripe that no longer qualifies, or whose link has resumed, takes no new work, and is closed when
 * it is idle. One that fails is dialed again, ever less often.
 *
 * A closed stripe's WRITEs may still be on their way, and could land after later ones on another
 * path. So then nothing is posted until the owner has answered a CLOSE call.
 */
#include "import.h"

/* Below two keys' worth, asking for a stripe's keys costs more time than the stripe saves. */
#define SLUICE_STRIPE_MIN	SZ_4M
/* The stripes are reviewed this often while in use, and are not used if that is long overdue. */
#define SLUICE_REVIEW_PERIOD	(HZ / 4)
#define SLUICE_REVIEW_LIFE	HZ
/* A stripe that has completed nothing for this long may be dead, and gets no more work or keys. */
#define SLUICE_STRIPE_LATE	HZ
/* The pause between dials starts at SLUICE_REVIEW_PERIOD, and doubles this many times. */
#define SLUICE_DIAL_DOUBLINGS	5U
/* What a short work request takes on most devices. */
#define SLUICE_SHORT_SLICE	(16 * PAGE_SIZE)
/* The counts behind a listing's shares are halved when the busiest path's reaches this. */
#define SLUICE_SHARE_BYTES	SZ_16M

/* Returns a bit for each stripe that @access may use. @import is the main connection's. */
unsigned long sluice_stripes_for(struct sluice_rma *rma, const struct sluice_access *access,
				 const struct sluice_import *import)
{
	struct sluice_scheduler *sched = &rma->sched;
	unsigned long age, stripes;
	unsigned int slot;

	/* recv() READs a large rendezvous in several accesses. */
	if ((access->repeatable ? import->len : access->local.len) < SLUICE_STRIPE_MIN ||
	    !sluice_link_may_stripe(rma->link))
		return 0;
	age = jiffies - sched->reviewed_at;
	if (!sched->wants_stripes && age >= SLUICE_REVIEW_PERIOD)
		sluice_rma_kick(rma);
	sched->wants_stripes = true;
	stripes = age < SLUICE_REVIEW_LIFE ? sched->stripes & ~access->shunned : 0;
	for_each_set_bit(slot, &stripes, SLUICE_RMA_SLOTS) {
		if (rma->out[slot].in_flight &&
		    time_after(jiffies, rma->out[slot].waits_since + SLUICE_STRIPE_LATE))
			stripes &= ~BIT(slot);
	}
	return stripes;
}

static bool sluice_initiator_is_far(const struct sluice_initiator *out,
				    const struct sluice_access *access)
{
	u64 page = (access->local.offset + access->posted) >> PAGE_SHIFT;

	return access->local.pages && out->conn->numa_node != NUMA_NO_NODE &&
	       out->conn->numa_node != page_to_nid(access->local.pages[page].bv_page);
}

static struct sluice_bid sluice_initiator_bid(struct sluice_initiator *out,
					      const struct sluice_access *access, u64 now)
{
	bool is_long = access->op == SLUICE_OP_READ && sluice_initiator_is_wide(out);

	sluice_load_age(&out->load, now);
	return (struct sluice_bid) {
		.load = &out->load,
		.len = min_t(u64, is_long ? SLUICE_LONG_READ_MAX : SLUICE_SHORT_SLICE,
			     access->local.len - access->posted),
		.far = sluice_initiator_is_far(out, access),
	};
}

/* The import by which @access can post its next bytes on the stripe @out, or NULL. */
static struct sluice_import *sluice_stripe_import(struct sluice_initiator *out,
						  const struct sluice_access *access)
{
	struct sluice_import *import = sluice_import_find(out, &access->token);

	if (!import || sluice_initiator_is_suspect(out) || sluice_import_check(import, access) ||
	    !sluice_import_has_key(import, access->offset + access->posted))
		return NULL;
	return import;
}

/* As sluice_import_post(), on the main connection, whose @import is given, or one of @stripes. */
int sluice_stripes_post(struct sluice_import *import, struct sluice_access *access,
			unsigned long stripes)
{
	struct sluice_import *imports[SLUICE_RMA_SLOTS] = { import };
	u64 rest = access->local.len - access->posted, now = ktime_get_ns();
	bool may_wait = access->ch->access_queue->wrs;
	struct sluice_bid bids[SLUICE_RMA_SLOTS];
	struct sluice_rma *rma = import->out->rma;
	int i, err, wait = may_wait ? -EBUSY : -EAGAIN;
	unsigned int slot, count = 1;

	bids[0] = sluice_initiator_bid(import->out, access, now);
	for_each_set_bit(slot, &stripes, SLUICE_RMA_SLOTS) {
		imports[count] = sluice_stripe_import(&rma->out[slot], access);
		/* A stripe that awaits its key counts, or a slow path fills and delays the key. */
		if (!imports[count] && !sluice_lookahead_is_pending(&rma->out[slot], access))
			continue;
		bids[count] = sluice_initiator_bid(&rma->out[slot], access, now);
		bids[count].full = !imports[count];
		count++;
	}

	while ((i = sluice_bids_choose(bids, count, rest, may_wait)) >= 0) {
		err = sluice_import_post(imports[i], access);
		if (!err) {
			sluice_load_posted(&imports[i]->out->load, now);
			return 0;
		}
		if (!imports[i]->out->up)
			return -EAGAIN;
		/* Other channels wait only for the main connection, and only its errors count. */
		if (!i && err != -EBUSY)
			wait = err;
		bids[i].full = true;
	}
	return wait;
}

/* Counts @bytes that have completed on @out, which may be the main connection. */
void sluice_stripes_count(struct sluice_initiator *out, u32 bytes)
{
	struct sluice_rma *rma = out->rma;
	unsigned int slot;

	if (out->load.timing)
		sluice_load_completed(&out->load, bytes, ktime_get_ns());
	if (out->dial.slot != SLUICE_MAIN)
		sluice_count(sluice_link_net(rma->link), SLUICE_COUNT_BYTES_STRIPED, bytes);
	out->bytes += bytes;
	out->recent_bytes += bytes;
	if (out->recent_bytes < SLUICE_SHARE_BYTES)
		return;
	for (slot = 0; slot < SLUICE_RMA_SLOTS; slot++)
		rma->out[slot].recent_bytes /= 2;
}

/* Starts a call about the stripe itself, in place of any earlier one. */
void sluice_stripe_call(struct sluice_initiator *out, u8 kind, sluice_answer_handler *answered)
{
	sluice_call_withdraw(out->rma, &out->call);
	out->call.wire = (struct sluice_wire_call) {
		.kind = kind,
		.rma_slot = out->dial.slot,
		.serial = cpu_to_le32(out->dial.serial),
	};
	out->call.answered = answered;
	sluice_call_start(out->rma, &out->call);
}

static enum sluice_fault sluice_stripe_close_answered(struct sluice_rma *rma,
						      struct sluice_call *call,
						      const struct sluice_wire_answer *answer)
{
	rma->sched.closing &= ~BIT(call->wire.rma_slot);
	rma->sched.unsettled &= rma->sched.closing;
	sluice_transfers_post(rma);
	return SLUICE_OK;
}

/* Has the owner close its end of a stripe that we have closed, and whose @wrs remain. */
void sluice_stripe_closed(struct sluice_initiator *out)
{
	struct sluice_scheduler *sched = &out->rma->sched;
	unsigned int i;

	out->recent_bytes = 0;
	out->probing = false;
	if (!out->was_up)
		return;
	/* The accesses were not to blame for the wait. */
	if (out->in_flight)
		sched->advanced_at = jiffies;
	for (i = 0; i < out->in_flight; i++) {
		if (out->wrs[(out->oldest + i) % SLUICE_RMA_DEPTH].access->op == SLUICE_OP_WRITE)
			sched->unsettled |= BIT(out->dial.slot);
	}
	sched->closing |= BIT(out->dial.slot);
	sluice_stripe_call(out, SLUICE_CALL_CLOSE, sluice_stripe_close_answered);
}

static bool sluice_stripe_may_dial(const struct sluice_initiator *out)
{
	unsigned long pause = SLUICE_REVIEW_PERIOD << min(out->failures, SLUICE_DIAL_DOUBLINGS);

	return !(out->rma->sched.closing & BIT(out->dial.slot)) &&
	       sluice_link_is_up(out->rma->link) &&
	       (!out->failures || jiffies - out->dialed_at >= pause);
}

/* Holds a stripe against the @path that its slot should have, or NULL. Returns whether to dial. */
static bool sluice_stripe_review(struct sluice_initiator *out, const struct sluice_path *path)
{
	struct sluice_scheduler *sched = &out->rma->sched;
	bool same = path && sluice_path_equal(path, &out->dial.path);

	if (out->conn) {
		if (!same || sluice_initiator_is_suspect(out))
			sched->stripes &= ~BIT(out->dial.slot);
		if (!same && (!out->up || out->probing))
			sluice_initiator_fail(out, -ECANCELED);
		return false;
	}
	if (!same) {
		out->last_error = 0;
		out->bytes = 0;
	}
	return path && sched->wants_stripes && sluice_stripe_may_dial(out);
}

/* Dials the stripes that large accesses lack, and ends those that no longer qualify. May sleep. */
void sluice_stripes_review(struct sluice_rma *rma)
{
	struct sluice_scheduler *sched = &rma->sched;
	struct sluice_path paths[SLUICE_RMA_SLOTS];
	unsigned long slots, dials = 0;
	unsigned int slot;
	bool due;

	spin_lock_bh(&rma->lock);
	due = (sched->wants_stripes || sched->stripes) &&
	      jiffies - sched->reviewed_at >= SLUICE_REVIEW_PERIOD;
	spin_unlock_bh(&rma->lock);
	if (!due)
		return;
	slots = sluice_link_find_stripes(rma->link, paths);

	spin_lock_bh(&rma->lock);
	for (slot = SLUICE_MAIN + 1; slot < SLUICE_RMA_SLOTS; slot++) {
		if (sluice_stripe_review(&rma->out[slot], slots & BIT(slot) ? &paths[slot] : NULL))
			dials |= BIT(slot);
	}
	sched->wants_stripes = false;
	sched->reviewed_at = jiffies;
	spin_unlock_bh(&rma->lock);

	for_each_set_bit(slot, &dials, SLUICE_RMA_SLOTS)
		sluice_initiator_dial(&rma->out[slot], &paths[slot]);
}

static void sluice_initiator_describe(const struct sluice_initiator *out, u64 total,
				      struct sluice_path_entry *entry)
{
	memcpy(&entry->local, &out->dial.path.local, sizeof(entry->local));
	memcpy(&entry->remote, &out->dial.path.remote, sizeof(entry->remote));
	entry->link = sluice_link_id(out->rma->link);
	entry->bytes = out->bytes;
	entry->share = DIV64_U64_ROUND_CLOSEST(out->recent_bytes * 100, total ?: 1);
	if (out->up && !out->probing)
		strscpy(entry->device, out->conn->device, sizeof(entry->device));
	else
		entry->error = -(out->error ?: out->last_error) ?: EINPROGRESS;
}

void sluice_stripes_list(struct sluice_tx_source *rma_source, struct sluice_listing *listing)
{
	struct sluice_rma *rma = sluice_rma_of(rma_source);
	const struct sluice_initiator *out;
	struct sluice_path_entry *entry;
	u64 total = 0;

	spin_lock(&rma->lock);
	for (out = rma->out; out < rma->out + SLUICE_RMA_SLOTS; out++)
		total += out->recent_bytes;
	for (out = rma->out; out < rma->out + SLUICE_RMA_SLOTS; out++) {
		if (!READ_ONCE(out->conn) && !out->last_error)
			continue;
		entry = sluice_listing_add(listing);
		if (entry)
			sluice_initiator_describe(out, total, entry);
	}
	spin_unlock(&rma->lock);
}
