// SPDX-License-Identifier: GPL-2.0-only
/* sluice doctor: its options, the order of its checks, and its output. It changes nothing. */
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doctor.h"

static const char help[] =
	"Usage: sluice doctor [OPTION]... [HOST [PORT]]\n"
	"Check the module, permissions, RDMA devices with their ports and addresses, locked\n"
	"memory, the traffic class, and the path to HOST. With PORT it also opens one\n"
	"connection there, to see whether a rule stops it. Each problem comes with the\n"
	"command that mends it.\n"
	"Run it as the user who will use Sluice. It changes nothing.\n"
	"\n"
	"  -t, --timeout SECONDS  wait this long for HOST; 5 by default\n"
	"  -4, -6                 use only IPv4, or only IPv6\n"
	"  -j, --json             print an array of the findings\n"
	"  -h, --help             show this text\n"
	"\n"
	"The exit status is 0 if there is no problem, even with warnings; 3 if the module\n"
	"is not loaded; and otherwise 1.\n";

static const char * const verdicts[] = {
	[VERDICT_OK] = "ok",
	[VERDICT_WARNING] = "warning",
	[VERDICT_PROBLEM] = "problem",
};

static json_object *format_text(const char *format, va_list args)
{
	char text[1024];

	vsnprintf(text, sizeof(text), format, args);
	return json_object_new_string(text);
}

void report(struct doctor *doctor, enum verdict verdict, const char *format, ...)
{
	json_object *finding = json_object_new_object(), *text;
	va_list args;

	va_start(args, format);
	text = format_text(format, args);
	va_end(args);
	json_object_object_add(finding, "check", json_object_new_string(doctor->check));
	json_object_object_add(finding, "verdict", json_object_new_string(verdicts[verdict]));
	json_object_object_add(finding, "text", text);
	json_object_object_add(finding, "commands", json_object_new_array());
	json_object_array_add(doctor->findings, finding);
	doctor->problems += verdict == VERDICT_PROBLEM;
	if (!doctor->json)
		printf("%-8s %-12s %s\n", verdicts[verdict], doctor->check,
		       json_object_get_string(text));
}

/* Adds a command to the last finding. */
void mend(struct doctor *doctor, const char *format, ...)
{
	size_t last = json_object_array_length(doctor->findings) - 1;
	json_object *finding = json_object_array_get_idx(doctor->findings, last), *command;
	va_list args;

	va_start(args, format);
	command = format_text(format, args);
	va_end(args);
	json_object_array_add(json_object_object_get(finding, "commands"), command);
	if (!doctor->json)
		printf("%21s $ %s\n", "", json_object_get_string(command));
}

int doctor_main(int argc, char **argv)
{
	static const struct option long_options[] = {
		{ "timeout", required_argument, NULL, 't' },
		{ "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int option, family = AF_UNSPEC, timeout_ms = 5000, port = 0;
	struct doctor doctor = { .device = -1 };

	while ((option = getopt_long(argc, argv, ":t:46jh", long_options, NULL)) != -1) {
		if (option == 'h') {
			fputs(help, stdout);
			return EXIT_SUCCESS;
		}
		if (option == 't')
			timeout_ms = parse_ms("doctor", "timeout", optarg);
		else if (option == '4' || option == '6')
			family = option == '4' ? AF_INET : AF_INET6;
		else if (option == 'j')
			doctor.json = true;
		else
			option_error("doctor", option, argv);
	}
	if (argc - optind > 2)
		usage_error("doctor", "unexpected argument '%s'", argv[optind + 2]);
	if (argc - optind == 2)
		port = parse_number("doctor", "port", argv[optind + 1], 1, UINT16_MAX);

	setlinebuf(stdout);
	doctor.findings = json_object_new_array();
	check_module(&doctor);
	check_permissions(&doctor);
	check_devices(&doctor);
	check_memlock(&doctor);
	check_rules(&doctor);
	if (optind < argc)
		check_path(&doctor, parse_host(argv[optind]), port, family, timeout_ms);
	check_traffic_class(&doctor);

	if (doctor.json)
		puts(json_object_to_json_string_ext(doctor.findings, JSON_C_TO_STRING_PRETTY |
						    JSON_C_TO_STRING_NOSLASHESCAPE));
	json_object_put(doctor.findings);
	free(doctor.addresses);
	if (doctor.no_module)
		return EXIT_NO_MODULE;
	return doctor.problems ? EXIT_FAILURE : EXIT_SUCCESS;
}
