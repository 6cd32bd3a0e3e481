// SPDX-License-Identifier: GPL-2.0-only
/* sluice cast: its options, and forming its group. */
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cast.h"

/* So that it does not take another program's members for its own. */
#define CAST_KEY	0x3174736163ULL

static const char help[] =
	"Usage: sluice cast [OPTION]... SOURCE DEST\n"
	"Copy a file to many hosts, which relay it to each other. Run the same command on each,\n"
	"in any order. The root reads SOURCE. The others write DEST, which may be a directory,\n"
	"and give it that name only when every checksum agrees.\n"
	"\n"
	"Without --hosts or --rendezvous, it must be started by mpiexec or srun --mpi=pmi2.\n"
	"\n"
	"  -f, --hosts FILE        the hosts, as for mpirun or srun; their slots are ignored\n"
	"  -r, --rendezvous HOST[:PORT]  where member 0 is; needs --members\n"
	"  -n, --members COUNT     with the root\n"
	"  -i, --id ID             this member's, from 0, in place of the first that is free\n"
	"  -a, --address HOST[:PORT]  this member's own, in place of an automatic choice\n"
	"      --secret FILE       admit whoever has the same secret, in place of this user\n"
	"      --ports FIRST-LAST  listen only on these, two for each member of a host\n"
	"      --root ID           the member that has SOURCE; 0 by default\n"
	"  -s, --schedule NAME     pipeline, by default; or chain, tree or sequential\n"
	"  -b, --block SIZE        such as 256K; 1M by default\n"
	"  -t, --timeout SECONDS   for members that are missing or dead; 30 by default\n"
	"  -p, --progress          show it even if standard error is no terminal\n"
	"  -q, --quiet             show neither that nor the XXH128 checksum\n"
	"  -h, --help              show this text\n";

enum { OPTION_ROOT = 256, OPTION_SECRET, OPTION_PORTS };

static __u32 parse_schedule(const char *name)
{
	for (__u32 schedule = 0; sluice_schedule_name(schedule); schedule++) {
		if (!strcmp(name, sluice_schedule_name(schedule)))
			return schedule;
	}
	usage_error("cast", "unknown schedule '%s'", name);
}

/* Returns false if @option is not about the group. */
static bool parse_group_option(struct sluice_group_params *params, int option)
{
	switch (option) {
	case 'f':
		params->host_file = optarg;
		return true;
	case 'r':
		params->rendezvous = optarg;
		return true;
	case 'a':
		params->address = optarg;
		return true;
	case OPTION_SECRET:
		params->secret_file = optarg;
		return true;
	case OPTION_PORTS:
		params->ports = optarg;
		return true;
	case 'n':
		params->members =
			parse_number("cast", "count", optarg, 1, SLUICE_GROUP_MAX_MEMBERS);
		return true;
	case 'i':
		params->id = parse_number("cast", "id", optarg, 0, SLUICE_GROUP_MAX_MEMBERS - 1);
		params->flags |= SLUICE_GROUP_HAS_ID;
		return true;
	case 't':
		params->timeout_usecs = parse_ms("cast", "timeout", optarg) * 1000ULL;
		return true;
	default:
		return false;
	}
}

static void form_group(struct cast *cast, const struct sluice_group_params *params)
{
	char why[SLUICE_WHY_SIZE];
	int ret;

	if (params->host_file && params->rendezvous)
		usage_error("cast", "give --hosts or --rendezvous, and not both");
	if (!params->rendezvous != !params->members)
		usage_error("cast", "--rendezvous and --members go together");
	close(device_open());
	ret = sluice_group_open(&cast->group, params, sizeof(*params), why, sizeof(why));
	if (ret == -ENOTCONN)
		usage_error("cast", "%s", why);
	if (ret)
		errx(EXIT_FAILURE, "%s", why);
}

int cast_main(int argc, char **argv)
{
	static const char short_options[] = ":f:r:n:i:a:s:b:t:pqh";
	static const struct option long_options[] = {
		{ "hosts", required_argument, NULL, 'f' },
		{ "rendezvous", required_argument, NULL, 'r' },
		{ "members", required_argument, NULL, 'n' },
		{ "id", required_argument, NULL, 'i' },
		{ "address", required_argument, NULL, 'a' },
		{ "secret", required_argument, NULL, OPTION_SECRET },
		{ "ports", required_argument, NULL, OPTION_PORTS },
		{ "root", required_argument, NULL, OPTION_ROOT },
		{ "schedule", required_argument, NULL, 's' },
		{ "block", required_argument, NULL, 'b' },
		{ "timeout", required_argument, NULL, 't' },
		{ "progress", no_argument, NULL, 'p' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct sluice_group_params params = { .key = CAST_KEY, .flags = SLUICE_GROUP_NO_SLOTS };
	struct cast cast = { .progress = isatty(STDERR_FILENO) };
	int option;

	while ((option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1) {
		if (parse_group_option(&params, option))
			continue;
		if (option == OPTION_ROOT) {
			cast.root =
				parse_number("cast", "id", optarg, 0, SLUICE_GROUP_MAX_MEMBERS - 1);
		} else if (option == 's') {
			cast.params.schedule = parse_schedule(optarg);
		} else if (option == 'b') {
			cast.params.block_size = parse_size("cast", "block size", optarg,
							    CAST_SEGMENT_SIZE);
		} else if (option == 'p' || option == 'q') {
			cast.progress = option == 'p';
			cast.quiet = option == 'q';
		} else if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		} else {
			option_error("cast", option, argv);
		}
	}
	if (argc - optind != 2)
		usage_error("cast", "expected SOURCE and DEST");
	cast.source = argv[optind];
	cast.dest = argv[optind + 1];
	form_group(&cast, &params);
	cast_run(&cast);
	sluice_group_close(cast.group);
	return EXIT_SUCCESS;
}
