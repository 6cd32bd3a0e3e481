// SPDX-License-Identifier: MIT
/* Usage: echo      Sends back what comes to port 5000, by Sluice or by TCP. */
#include <arpa/inet.h>
#include <err.h>
#include <linux/sluice.h>
#include <signal.h>
#include <unistd.h>

static void serve(int fd)
{
	char data[65536];
	ssize_t len;

	while ((len = read(fd, data, sizeof(data))) > 0 && write(fd, data, len) == len)
		;
}

int main(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(5000) };
	int listener = socket(AF_INET, SOCK_STREAM, IPPROTO_SLUICE), on = 1;

	if (listener < 0 || setsockopt(listener, SOL_SLUICE, SLUICE_SO_TCP, &on, sizeof(on)))
		err(1, "cannot make a socket");
	if (setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    bind(listener, (struct sockaddr *)&any, sizeof(any)) || listen(listener, 128))
		err(1, "cannot listen");
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		if (fd < 0)
			err(1, "cannot accept");
		if (!fork()) {
			close(listener);
			serve(fd);
			return 0;
		}
		close(fd);
	}
}
