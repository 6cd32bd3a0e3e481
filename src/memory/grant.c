// SPDX-License-Identifier: GPL-2.0-only
/* The table of grants: adding, finding and revoking them. */
#include <crypto/algapi.h>
#include <linux/random.h>

#include "internal.h"

static DEFINE_XARRAY_FLAGS(sluice_grants, XA_FLAGS_ALLOC1 | XA_FLAGS_LOCK_BH);
static u32 sluice_next_grant;

/* Reserves an id, and makes a token of that id and a random secret. */
static int sluice_token_reserve(struct sluice_wire_token *token)
{
	int err;
	u32 id;

	err = xa_alloc_cyclic_bh(&sluice_grants, &id, NULL, xa_limit_31b, &sluice_next_grant,
				 GFP_KERNEL);
	if (err < 0)
		return err;
	token->id = cpu_to_le32(id);
	get_random_bytes(token->secret, sizeof(token->secret));
	return 0;
}

/* Draws a key, and reserves the id of its token. A key has no room for an id that is not secret. */
static int sluice_key_reserve(struct sluice_wire_token *token, u64 *key)
{
	int err;
	u32 id;

	do {
		*key = get_random_u64();
		*token = sluice_key_token(*key);
		id = le32_to_cpu(token->id);
		if (id && id != U32_MAX && *key < SLUICE_KEY_PRIVATE)
			err = xa_insert_bh(&sluice_grants, id, NULL, GFP_KERNEL);
		else
			err = -EBUSY;
	} while (err == -EBUSY);
	return err;
}

/*
 * Gives a grant its token, and publishes the grant. @key gets an open grant's key, and is NULL for
 * other grants. On failure, grant->done is never called.
 */
int sluice_grant_add(struct sluice_grant *grant, u64 *key)
{
	int err;

	/* Only reserve the id for now, so that nobody finds the grant with half a token. */
	err = key ? sluice_key_reserve(&grant->token, key) : sluice_token_reserve(&grant->token);
	if (err)
		return err;
	refcount_set(&grant->ref, 1);
	spin_lock_init(&grant->lock);
	INIT_LIST_HEAD(&grant->exports);
	if (grant->grantee.ch)
		sluice_channel_get(grant->grantee.ch);
	xa_store_bh(&sluice_grants, le32_to_cpu(grant->token.id), grant, GFP_KERNEL);
	return 0;
}

void sluice_grant_put(struct sluice_grant *grant)
{
	if (!refcount_dec_and_test(&grant->ref))
		return;
	if (grant->grantee.ch)
		sluice_channel_put(grant->grantee.ch);
	grant->done(grant);
}

/* Returns the grant that @token names, with a reference, or NULL. */
struct sluice_grant *sluice_grant_find(const struct sluice_wire_token *token)
{
	struct sluice_grant *grant;

	rcu_read_lock();
	grant = xa_load(&sluice_grants, le32_to_cpu(token->id));
	if (grant && (crypto_memneq(&grant->token, token, sizeof(*token)) ||
		      !refcount_inc_not_zero(&grant->ref)))
		grant = NULL;
	rcu_read_unlock();
	return grant;
}

/* Call once for each grant. Does not sleep. grant->done may be called before this returns. */
void sluice_grant_revoke(struct sluice_grant *grant)
{
	xa_erase_bh(&sluice_grants, le32_to_cpu(grant->token.id));
	sluice_grant_revoke_exports(grant);
	sluice_grant_put(grant);
}
