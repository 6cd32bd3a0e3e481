// SPDX-License-Identifier: GPL-2.0-only
/* What the libfabric provider offers, and its settings. */
#include "ofi_node.h"

/* The domains of the answers, or the error. */
static const char *domains(const char *node, uint64_t flags, const struct fi_info *hints)
{
	static char text[256];
	struct fi_info *info;
	int err = ofi_getinfo(node, flags, hints, &info);
	char *end = text;

	if (err)
		return err == -FI_ENODATA ? "none" : "error";
	for (; info; info = info->next)
		end += sprintf(end, "%s ", info->domain_attr->name);
	end[-1] = '\0';
	return text;
}

#define GIVES_DOMAINS(node, flags, hints, wanted) ({			\
	const char *_got = domains(node, flags, hints);			\
									\
	if (strcmp(_got, wanted))					\
		FAIL("the domains are '%s', and not '%s'", _got, wanted);\
})

TEST(ofi_chooses_devices, ANY_FABRIC | LOCALHOST | DEBIAN_KERNEL)
{
	static const char *const settings[][2] = {
		{ "", "rxe0 rxe1" }, { "eth1", "rxe1" }, { " rxe1 ,\r\n", "rxe1" }, { "eth", "none" },
		{ "eth1, eth0", "rxe0 rxe1" }, { "eth2", "none" }, { "lo", "lo" },
	};
	struct fi_info *hints = ofi_hints(FI_EP_RDM);

	GIVES_DOMAINS("fd02::99", 0, hints, "rxe1");
	hints->addr_format = FI_SOCKADDR_IN;
	GIVES_DOMAINS("10.2.0.99", 0, hints, "rxe1");
	GIVES_DOMAINS("10.0.0.99", 0, hints, "none");
	GIVES_DOMAINS(OTHER_IP, FI_SOURCE, hints, "none");
	GIVES_DOMAINS("127.0.0.1", FI_SOURCE, hints, "lo");
	for (int i = 0; i < COUNT(settings); i++) {
		setenv("FI_SLUICE_IFACE", settings[i][0], true);
		GIVES_DOMAINS(NULL, 0, hints, settings[i][1]);
	}
	unsetenv("FI_SLUICE_IFACE");
	hints->domain_attr->name = "eth1";
	GIVES_DOMAINS(NULL, 0, hints, "eth1");
	hints->domain_attr->name = "rxe0";
	GIVES_DOMAINS(NULL, 0, hints, "rxe0");

	hints->caps |= FI_RMA_EVENT;
	GIVES_DOMAINS(NULL, 0, hints, "none");
	hints->caps = FI_RMA;
	hints->domain_attr->mr_mode = 0;
	GIVES_DOMAINS(NULL, 0, hints, "none");
	hints->caps = FI_TAGGED;
	GIVES_DOMAINS(NULL, 0, hints, "rxe0");
	setenv("FI_SLUICE_UNEXPECTED_MB", "1G", true);
	GIVES_DOMAINS(NULL, 0, hints, "none");
}
