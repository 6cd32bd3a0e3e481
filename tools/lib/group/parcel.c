// SPDX-License-Identifier: MIT
/* Messages that are kept for later. */
#include <stdlib.h>

#include "group.h"

struct sluice_parcel *sluice_parcel_make(const struct sluice_message *message)
{
	struct sluice_parcel *parcel =
		malloc(sizeof(*parcel) + SLUICE_WIRE_HEAD_MAX + message->len);

	if (!parcel)
		return NULL;
	parcel->account = NULL;
	parcel->len = sluice_message_encode(message, parcel->bytes);
	if (message->len)
		memcpy(parcel->bytes + parcel->len, message->data, message->len);
	parcel->len += message->len;
	return parcel;
}

/* Its length counts in @account, if that is not NULL, until it is dropped. */
int sluice_parcel_keep(struct sluice_parcels *parcels, const struct sluice_message *message,
		       size_t *account)
{
	struct sluice_parcel *parcel = sluice_parcel_make(message);

	if (!parcel)
		return -ENOMEM;
	parcel->account = account;
	if (account)
		*account += parcel->len;
	TAILQ_INSERT_TAIL(parcels, parcel, link);
	return 0;
}

/* Its data stays in the parcel. */
struct sluice_message sluice_parcel_message(const struct sluice_parcel *parcel)
{
	struct sluice_message message;

	sluice_message_decode(&message, parcel->bytes, parcel->len);
	return message;
}

void sluice_parcel_drop(struct sluice_parcels *parcels, struct sluice_parcel *parcel)
{
	if (parcel->account)
		*parcel->account -= parcel->len;
	TAILQ_REMOVE(parcels, parcel, link);
	free(parcel);
}

void sluice_parcels_clear(struct sluice_parcels *parcels)
{
	struct sluice_parcel *parcel;

	for_each_safe(parcel, parcels)
		sluice_parcel_drop(parcels, parcel);
}
