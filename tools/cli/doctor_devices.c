// SPDX-License-Identifier: GPL-2.0-only
/*
 * sluice doctor: RDMA devices, their ports and their addresses.
 *
 * Adapters often have a port that nobody uses. So a port that is down or has no address is a
 * problem only if no other works.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "doctor.h"

#define DEVICES		"/sys/class/infiniband"
#define PORT_INIT	2
#define PORT_ACTIVE	4

struct port {
	char device[SLUICE_NAME_SIZE];
	int number, state;
	bool infiniband;
	char interface[LINE_SIZE];	/* may be empty */
};

/* IP over InfiniBand counts ports from 0. */
static void find_ipoib(struct port *port)
{
	char pattern[PATH_MAX], line[LINE_SIZE];
	glob_t found;

	snprintf(pattern, sizeof(pattern), DEVICES "/%s/device/net/*", port->device);
	if (glob(pattern, 0, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc && !*port->interface; i++) {
		if (atoi(read_line(line, "%s/dev_port", found.gl_pathv[i])) == port->number - 1)
			snprintf(port->interface, LINE_SIZE, "%s", basename(found.gl_pathv[i]));
	}
	globfree(&found);
}

static struct port read_port(const char *path)
{
	struct port port = {};
	char line[LINE_SIZE];

	sscanf(path, DEVICES "/%63[^/]/ports/%d", port.device, &port.number);
	port.state = atoi(read_line(line, "%s/state", path));
	port.infiniband = !strcmp(read_line(line, "%s/link_layer", path), "InfiniBand");
	if (!*read_line(port.interface, "%s/gid_attrs/ndevs/0", path) &&
	    !*read_line(port.interface, DEVICES "/%s/parent", port.device))
		find_ipoib(&port);
	/* A container also sees the host's devices, which name the host's interfaces. */
	if (!if_nametoindex(port.interface))
		*port.interface = '\0';
	return port;
}

static bool interface_is_up(const char *interface)
{
	char flags[LINE_SIZE];

	return strtol(read_line(flags, "/sys/class/net/%s/flags", interface), NULL, 0) & IFF_UP;
}

/* A link-local address works, but nobody names a host by it. */
static bool address_is_usable(const struct sluice_address_entry *entry)
{
	return !entry->error && !(entry->address.bytes[0] == 0xfe &&
				  (entry->address.bytes[1] & 0xc0) == 0x80);
}

static bool device_has_address(const struct doctor *doctor, const char *device)
{
	for (size_t i = 0; i < doctor->nr_addresses; i++) {
		const struct sluice_address_entry *entry = &doctor->addresses[i];

		if ((!device || !strcmp(entry->device, device)) && address_is_usable(entry))
			return true;
	}
	return false;
}

static bool interface_has_address(const struct ifaddrs *entry)
{
	const struct sockaddr_in6 *addr = (const void *)entry->ifa_addr;

	return addr && (addr->sin6_family == AF_INET ||
			(addr->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&addr->sin6_addr)));
}

/* Whether @name has an address. If it is empty, it becomes the first interface that has. */
static bool find_addressed(char name[LINE_SIZE])
{
	struct ifaddrs *all, *entry;
	bool found = false;

	if (getifaddrs(&all))
		return false;
	for (entry = all; entry && !found; entry = entry->ifa_next) {
		found = interface_has_address(entry) && !(entry->ifa_flags & IFF_LOOPBACK) &&
			(*name ? !strcmp(name, entry->ifa_name) : entry->ifa_flags & IFF_UP);
		if (found)
			snprintf(name, LINE_SIZE, "%s", entry->ifa_name);
	}
	freeifaddrs(all);
	return found;
}

void mend_with_rxe(struct doctor *doctor, const char *interface)
{
	mend(doctor, "sudo modprobe rdma_rxe && sudo rdma link add rxe_%1$s type rxe netdev %1$s",
	     interface);
}

/* Every connect needs the port's GSI queue pair. Only `rdma`, from iproute2, tells its state. */
static bool management_has_failed(const struct port *port)
{
	char link[sizeof(port->device) + 16], *text;
	bool failed;

	snprintf(link, sizeof(link), "%s/%d", port->device, port->number);
	text = command_output((const char *[]){ "rdma", "resource", "show", "qp", "link", link,
						"type", "GSI", NULL });
	failed = text && strstr(text, " state ERR ");
	free(text);
	return failed;
}

static void report_failed_management(struct doctor *doctor, const struct port *port)
{
	report(doctor, VERDICT_PROBLEM, "%s/%d is active, but its management queue pair has failed, "
	       "so it can make and take no connection. rxe does that when its interface goes down",
	       port->device, port->number);
	mend(doctor, "sudo rdma link del %1$s && sudo rdma link add %1$s type rxe netdev %2$s",
	     port->device, port->interface);
	snprintf(doctor->failed_interface, LINE_SIZE, "%s", port->interface);
}

static bool is_software(const struct port *port)
{
	char parent[LINE_SIZE];

	return *read_line(parent, DEVICES "/%s/parent", port->device);
}

static void check_port(struct doctor *doctor, struct port *port, enum verdict verdict)
{
	doctor->check = "port";
	if (port->state == PORT_INIT && port->infiniband) {
		report(doctor, verdict, "%s/%d waits for a subnet manager", port->device,
		       port->number);
		mend(doctor, "sudo systemctl enable --now opensm   # on one host of the fabric");
	} else if (*port->interface && !interface_is_up(port->interface)) {
		report(doctor, verdict, "%s/%d: its interface %s is down", port->device,
		       port->number, port->interface);
		mend(doctor, "sudo ip link set %s up", port->interface);
	} else if (port->state < PORT_ACTIVE) {
		report(doctor, verdict, "%s/%d has no link: look at its cable and its switch",
		       port->device, port->number);
		mend(doctor, "rdma link show %s/%d   # until it says ACTIVE", port->device,
		     port->number);
	} else if (!*port->interface && !device_has_address(doctor, port->device)) {
		report(doctor, verdict, "%s/%d has no network interface in this namespace",
		       port->device, port->number);
		mend(doctor, "%s", port->infiniband ? "sudo modprobe ib_ipoib" :
		     "sudo nsenter --target 1 --net sluice doctor   # use the host's network");
	} else if (*port->interface && !find_addressed(port->interface) &&
		   !device_has_address(doctor, port->device)) {
		doctor->check = "address";
		report(doctor, verdict, "%s/%d is active, but %s has no IP address", port->device,
		       port->number, port->interface);
		mend(doctor, "sudo ip address add ADDRESS/LENGTH dev %s", port->interface);
	} else if (is_software(port) && management_has_failed(port)) {
		report_failed_management(doctor, port);
	} else {
		report(doctor, VERDICT_OK, "%s/%d is active%s%s", port->device, port->number,
		       *port->interface ? ", on " : "", port->interface);
	}
}

/* A container's eth0 is not the host's, so compare the Ethernet address in the first GID too. */
static bool rxe_is_on(const char *device, const char *parent, const char *interface)
{
	char line[LINE_SIZE];
	struct ether_addr mac;
	struct in6_addr gid;

	if (strcmp(interface, parent))
		return false;
	if (!ether_aton_r(read_line(line, "/sys/class/net/%s/address", interface), &mac) ||
	    !inet_pton(AF_INET6, read_line(line, DEVICES "/%s/ports/1/gids/0", device), &gid))
		return true;
	return !memcmp(&gid.s6_addr[13], &mac.ether_addr_octet[3], 3);
}

/*
 * rdma_cm also gives an rxe device the addresses of interfaces above its own, such as a
 * macvlan. Their packets never reach that device, unless the interface is a VLAN.
 */
static bool check_rxe_receives(struct doctor *doctor, const struct sluice_address_entry *entry,
			       const char *address)
{
	char interface[IF_NAMESIZE], parent[LINE_SIZE], type[LINE_SIZE];

	if (entry->transport != SLUICE_TRANSPORT_ROCE ||
	    !*read_line(parent, DEVICES "/%s/parent", entry->device) ||
	    !if_indextoname(entry->ifindex, interface) ||
	    rxe_is_on(entry->device, parent, interface) ||
	    !*read_line(type, "/sys/class/net/%s/uevent", interface) ||
	    !strcmp(type, "DEVTYPE=vlan"))
		return true;
	report(doctor, VERDICT_PROBLEM, "%s is bound to %s, which gets no packets from %s. That "
	       "needs an rxe device of its own, older than %s. Up to Linux 6.12 at least, rxe "
	       "works only in the initial namespace", address, entry->device, interface,
	       entry->device);
	mend(doctor, "sudo rdma link add rxe_%1$s type rxe netdev %1$s   # unless it has one",
	     interface);
	mend(doctor, "sudo rdma link del %1$s && sudo rdma link add %1$s type rxe netdev %2$s   "
	     "# on the host; it ends the connections of %1$s", entry->device, parent);
	return false;
}

static void report_siw(struct doctor *doctor, const char *address)
{
	report(doctor, device_has_address(doctor, NULL) ? VERDICT_WARNING : VERDICT_PROBLEM,
	       "Sluice does not listen on %s, since its device is siw. Whoever reaches a listener "
	       "of siw can crash a kernel that has not been mended", address);
	mend(doctor, "sudo modprobe -r sluice && sudo modprobe sluice siw_mended=1   # only if this "
	     "kernel's siw is mended; otherwise use rxe");
}

static void check_addresses(struct doctor *doctor)
{
	char address[ADDRESS_TEXT_SIZE];

	doctor->check = "address";
	for (size_t i = 0; i < doctor->nr_addresses; i++) {
		const struct sluice_address_entry *entry = &doctor->addresses[i];

		format_ip(address, &entry->address);
		if (address_is_usable(entry) && check_rxe_receives(doctor, entry, address))
			report(doctor, VERDICT_OK, "Sluice listens on %s, by %s", address,
			       entry->device);
		if (address_is_usable(entry) && (entry->flags & SLUICE_ADDRESS_NO_KEYS)) {
			report(doctor, VERDICT_WARNING, "peers cannot READ or WRITE through %s: it "
			       "has no fast registration, or its DMA is bounced", entry->device);
			mend(doctor, "grep -o 'swiotlb=[^ ]*' /proc/cmdline   # if it is forced");
		}
		if (!entry->error)
			continue;
		if (entry->error == EOPNOTSUPP) {
			report_siw(doctor, address);
			continue;
		}
		report(doctor, VERDICT_PROBLEM, "cannot listen on %s port %u: %s", address,
		       doctor->info.service_port, strerror(entry->error));
		if (entry->error == EADDRINUSE)
			mend(doctor, "{ sudo rdma resource show cm_id; sudo ss -ltnp; } | "
			     "grep -w %u   # names the program to stop", doctor->info.service_port);
		mend(doctor, "sudo modprobe -r sluice && sudo modprobe sluice");
	}
}

void check_devices(struct doctor *doctor)
{
	bool any = device_has_address(doctor, NULL);
	int problems = doctor->problems;
	char interface[LINE_SIZE] = "";
	glob_t ports;

	doctor->check = "device";
	if (glob(DEVICES "/*/ports/*", 0, NULL, &ports)) {
		report(doctor, VERDICT_PROBLEM, "there is no RDMA device. Load your adapter's "
		       "driver, or get one in software on any Ethernet interface:");
		mend_with_rxe(doctor, find_addressed(interface) ? interface : "INTERFACE");
		return;
	}
	/* Without the module's word, an active port with an address is taken to work. */
	for (size_t i = 0; doctor->device < 0 && i < ports.gl_pathc; i++) {
		struct port port = read_port(ports.gl_pathv[i]);

		any |= port.state >= PORT_ACTIVE && *port.interface && find_addressed(port.interface);
	}
	for (size_t i = 0; i < ports.gl_pathc; i++) {
		struct port port = read_port(ports.gl_pathv[i]);

		check_port(doctor, &port, any ? VERDICT_WARNING : VERDICT_PROBLEM);
	}
	globfree(&ports);

	check_addresses(doctor);
	if (!any && doctor->device >= 0 && problems == doctor->problems) {
		report(doctor, VERDICT_PROBLEM, "no device serves an address of this namespace");
		mend(doctor, "rdma link show; ip -brief address   # one interface must be in both");
	}
}
