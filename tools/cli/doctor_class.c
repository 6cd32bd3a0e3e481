// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor: which traffic class links get. Only the administrator knows which is lossless. */
#include <stdlib.h>

#include "doctor.h"

#define SETTINGS	"/proc/sys/net/sluice/"
#define CLASSES		256
#define DSCP(class)	((class) >> 2)

/* rdma_cm shows its default only to root, and only through a new folder, so ask the links. */
static void report_links(struct doctor *doctor)
{
	struct sluice_link_entry *links;
	unsigned int used[CLASSES] = {};
	size_t count;

	links = device_list(doctor->device, SLUICE_LIST_LINKS, sizeof(*links), &count);
	for (size_t i = 0; i < count; i++)
		used[links[i].traffic_class % CLASSES] += !!*links[i].device;
	free(links);
	for (int class = 0; class < CLASSES; class++) {
		if (used[class])
			report(doctor, VERDICT_OK, "class %d (DSCP %d) is in force on %u link%s",
			       class, DSCP(class), used[class], used[class] == 1 ? "" : "s");
	}
}

void check_traffic_class(struct doctor *doctor)
{
	char line[LINE_SIZE];
	int class = atoi(read_line(line, SETTINGS "traffic_class"));

	doctor->check = "class";
	if (doctor->device < 0)
		return;
	if (class)
		report(doctor, VERDICT_OK, "new links get class %d (DSCP %d), from "
		       "net.sluice.traffic_class", class, DSCP(class));
	else
		report(doctor, VERDICT_OK, "new links get rdma_cm's default class, since "
		       "net.sluice.traffic_class is 0");
	if (*read_line(line, SETTINGS "traffic_classes"))
		report(doctor, VERDICT_OK, "sockets may choose among the classes %s", line);
	report_links(doctor);
}
