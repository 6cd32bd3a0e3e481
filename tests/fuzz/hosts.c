// SPDX-License-Identifier: GPL-2.0-only
/* Loading and unloading the module, its settings, and a memory layer that does nothing. */
#include "fuzz.h"

static int nr_hosts, restarting;
static u8 host_options;
static const struct sluice_channel_ops *channel_ops;

static enum sluice_fault rma_frame(struct sluice_link *link, const struct sluice_frame *frame,
				   struct sluice_buffer *buf)
{
	return frame->flags || frame->window >= SLUICE_WIRE_CALLS ? SLUICE_FAULT_CALL : SLUICE_OK;
}

static enum sluice_cm_status rma_request(struct sluice_link *link, struct sluice_conn *conn,
					 const struct sluice_rma_dial *side)
{
	return SLUICE_CM_BUSY;
}

static const struct sluice_rma_ops rma_ops = { .request = rma_request };

static void host_configure(unsigned int *value)
{
	value[SLUICE_SET_LINKS_PER_PEER] = host_options & 1 ? 2 : 1;
	value[SLUICE_SET_TIMEOUT] = jiffies_to_msecs(users.timeouts[0]);
	if (users.hasty)
		value[SLUICE_SET_LINK_IDLE] = 500;
	/* The rest would give sockets cause to fail. */
	if (users.trusting)
		return;
	value[SLUICE_SET_FAILOVER] = host_options % 128 < 112;
	if (host_options < 192)
		return;
	value[SLUICE_SET_MAX_LINKS] = 2;
	value[SLUICE_SET_REMOTE_LINKS] = 1;
	value[SLUICE_SET_REMOTE_HALF_OPEN] = 2;
	value[SLUICE_SET_REMOTE_MEMORY] = 1;
	value[SLUICE_SET_REMOTE_REFUSALS] = 1;
}

static void host_open(int host)
{
	struct sluice_net *state = sluice_net(&nets[host]);

	host_configure(state->settings.value);
	/* As a listening socket does. */
	sluice_net_use(state);
	sluice_listeners_rescan(state);
	sluice_listeners_flush(state);
	users_arrive(host);
}

static void host_close(int host)
{
	users_leave(host);
	sluice_net_unuse(sluice_net(&nets[host]));
}

static void host_reload(void)
{
	host_close(restarting);
	net_stop(&nets[restarting]);
	net_start(&nets[restarting]);
	host_open(restarting);
}

void host_restart(int host)
{
	tasks_finish_call();
	restarting = host;
	tasks_call(host_reload);
}

u64 host_counter(int host, enum sluice_counter which)
{
	return sluice_counters_read(sluice_net(&nets[host])->counters, which);
}

static void module_load(void)
{
	sluice_rma_ops = &rma_ops;
	sluice_frame_register(SLUICE_FRAME_CALL, rma_frame);
	sluice_frame_register(SLUICE_FRAME_ANSWER, rma_frame);
	sluice_frame_register(SLUICE_FRAME_RELEASE, rma_frame);
	CHECK(!sluice_nets_init() && !sluice_channels_init(channel_ops));
	CHECK(!sluice_account_init(&users.account));
	for (int host = 0; host < nr_hosts; host++)
		host_open(host);
}

void hosts_start(u8 options, int count)
{
	static const unsigned long timeouts[] = { 30 * HZ, 10 * HZ, 10 * HZ, 2 * HZ };
	unsigned long timeout = timeouts[options / 4 % 4];

	host_options = options;
	nr_hosts = count;
	channel_ops = &users_ops;
	users_start(count == 2);
	users.hasty = options & 2;
	users.timeouts[0] = timeout;
	users.timeouts[1] = options & 16 ? (options & 32 ? timeout * 2 : timeout / 2) : timeout;
	tasks_call(module_load);
}

void hosts_start_with(const struct sluice_channel_ops *ops, int count)
{
	host_options = 0;
	nr_hosts = count;
	channel_ops = ops;
	users_start(true);
	users.timeouts[0] = 30 * HZ;
	tasks_call(module_load);
}

static void module_unload(void)
{
	for (int host = 0; host < nr_hosts; host++)
		host_close(host);
	sluice_channels_exit();
	sluice_nets_exit();
	sluice_account_release(&users.account);
}

void hosts_stop(void)
{
	tasks_unpause();
	tasks_call(module_unload);
	for (int i = 0; i < users.nr_socks; i++)
		CHECK(!users.socks[i].zc_list);
}
