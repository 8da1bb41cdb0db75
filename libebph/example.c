/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * A UDP server that answers "ping", and reports whoever sends anything else.
 *
 *   cc example.c -lebph -o example && ./example 7000
 *   jails: {example: {reports: true, maxretry: 3, ports: 7000, protocol: udp}}
 */
#include <libebph.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments)
{
    struct sockaddr_in6 own = {.sin6_family = AF_INET6};
    own.sin6_port = htons(count > 1 ? atoi(arguments[1]) : 7000);
    int server = socket(AF_INET6, SOCK_DGRAM, 0);
    struct ebph_writer *writer = ebph_writer_open(NULL, "example", EBPH_SHARED_MEMORY);
    if (!writer || bind(server, (struct sockaddr *)&own, sizeof own)) {
        perror("example");
        return 1;
    }
    puts("listening");
    fflush(stdout);
    for (;;) {
        char request[16];
        struct sockaddr_storage storage;
        struct sockaddr *client = (struct sockaddr *)&storage;
        socklen_t length = sizeof storage;
        ssize_t size = recvfrom(server, request, sizeof request, 0, client, &length);
        if (size == 4 && !memcmp(request, "ping", 4))
            sendto(server, "pong", 4, 0, client, length);
        else if (size >= 0)
            ebph_report_address(writer, client);
    }
}
