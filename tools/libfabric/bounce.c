// SPDX-License-Identifier: MIT
/* The send pool's buffers, which peers get in turn. */
#include "endpoint.h"

/* Gives a buffer's number, or -EAGAIN. The peer's operations are then started again in its turn. */
int sfi_bounce_take(struct sfi_peer *peer)
{
	struct sfi_domain *domain = peer->ep->domain;
	uint32_t buffer;

	if (!sluice_sendbuf_lease(domain->ring, &buffer, 1))
		return buffer;
	if (!peer->starved)
		TAILQ_INSERT_TAIL(&domain->starved, peer, starving);
	peer->starved = true;
	return -EAGAIN;
}

/* Makes progress until a buffer is free. */
int sfi_bounce_await(struct sfi_domain *domain, uint32_t *buffer)
{
	while (sluice_sendbuf_lease(domain->ring, buffer, 1)) {
		if (domain->error)
			return domain->error;
		sfi_sleep(domain, SFI_NO_DEADLINE);
		sfi_progress(domain);
	}
	return 0;
}

/* Takes a peer out of the wait for a buffer. */
void sfi_bounce_forget(struct sfi_peer *peer)
{
	if (peer->starved)
		TAILQ_REMOVE(&peer->ep->domain->starved, peer, starving);
	peer->starved = false;
}

void sfi_bounce_release(struct sfi_domain *domain, uint32_t buffer)
{
	struct sfi_peer *peer;

	sluice_sendbuf_release(domain->ring, buffer);
	while ((peer = TAILQ_FIRST(&domain->starved)) && sluice_sendbuf_available(domain->ring)) {
		sfi_bounce_forget(peer);
		sfi_ops_start(peer);
	}
}
