// SPDX-License-Identifier: MIT
/* Usage: hello ADDRESS      Greets port 5000 there, and prints the answer. echo.c gives one. */
#include <arpa/inet.h>
#include <err.h>
#include <linux/sluice.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct sockaddr_in to = { .sin_family = AF_INET, .sin_port = htons(5000) };
	int fd = socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE);
	char answer[7] = "";

	if (argc != 2 || !inet_pton(AF_INET, argv[1], &to.sin_addr))
		errx(2, "usage: hello ADDRESS");
	if (fd < 0 || connect(fd, (struct sockaddr *)&to, sizeof(to)) ||
	    write(fd, "hello\n", 6) < 0 || recv(fd, answer, 6, MSG_WAITALL) < 0)
		err(1, "%s", argv[1]);
	return fputs(answer, stdout) < 0;
}
