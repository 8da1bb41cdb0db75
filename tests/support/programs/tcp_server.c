/*
 * Serves the listener that it inherits, in one of the usual styles. A request is one byte:
 *
 *   h  nothing special       s  the hidden branch, whose shell only creates the file MARKER
 *   o  odd calls             c  a child that lets go of the connection; C also makes odd calls
 *   a  odd calls after the connection is closed; SIGHUP makes them too
 *
 *   tcp_server fork|worker|loop|epoll|pool LISTENER MARKER
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CLIENTS = 64, FIRST_UNUSED_CALL = 560 };

static const char *marker;
static int handed_over[2];

static void make_odd_calls(void)
{
    for (int call = 0; call < 6; call++)
        syscall(FIRST_UNUSED_CALL + call);
}

static void run_child(int client, char request)
{
    pid_t child = fork();
    if (child) {
        waitpid(child, NULL, 0);
        return;
    }
    if (request == 's') {
        dup2(client, STDIN_FILENO);
        dup2(client, STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", ": > \"$0\"", marker, NULL);
    }
    close(client);
    if (request == 'C')
        make_odd_calls();
    _exit(0);
}

static void serve(int client)
{
    char request = 0;
    if (read(client, &request, 1) == 1 && strchr("scC", request))
        run_child(client, request);
    if (request == 'o')
        make_odd_calls();
    send(client, ".", 1, MSG_NOSIGNAL);
    close(client);
    if (request == 'a')
        make_odd_calls();
}

static void on_hangup(int signal)
{
    (void)signal;
    make_odd_calls();
    make_odd_calls();
}

static void run_event_loop(int listener)
{
    struct pollfd ends[MOST_CLIENTS] = {{listener, POLLIN, 0}};
    for (int count = 1; poll(ends, count, -1) > 0;) {
        for (int i = count - 1; i > 0; i--) {
            if (ends[i].revents) {
                serve(ends[i].fd);
                ends[i] = ends[--count];
            }
        }
        if (ends[0].revents && count < MOST_CLIENTS)
            ends[count++] = (struct pollfd){accept(listener, NULL, NULL), POLLIN, 0};
    }
}

static void run_epoll_loop(int listener)
{
    int poller = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.fd = listener}};
    epoll_ctl(poller, EPOLL_CTL_ADD, listener, &event);
    while (epoll_wait(poller, &event, 1, -1) > 0) {
        if (event.data.fd != listener) {
            serve(event.data.fd);
            continue;
        }
        event.data.fd = accept(listener, NULL, NULL);
        epoll_ctl(poller, EPOLL_CTL_ADD, event.data.fd, &event);
    }
}

static void *run_pool_thread(void *unused)
{
    for (int client; read(handed_over[0], &client, sizeof client) > 0;)
        serve(client);
    return unused;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    const char *style = arguments[1];
    int listener = atoi(arguments[2]);
    pthread_t thread;
    marker = arguments[3];
    fcntl(listener, F_SETFL, 0);
    signal(SIGHUP, on_hangup);
    if (!strcmp(style, "epoll"))
        run_epoll_loop(listener);
    if (!strcmp(style, "loop"))
        run_event_loop(listener);
    if (!strcmp(style, "pool") &&
        (pipe(handed_over) || pthread_create(&thread, NULL, run_pool_thread, NULL)))
        return 1;
    if (!strcmp(style, "fork"))
        signal(SIGCHLD, SIG_IGN);
    for (;;) {
        int client = accept(listener, NULL, NULL);
        if (!strcmp(style, "worker")) {
            serve(client);
        } else if (!strcmp(style, "pool")) {
            if (write(handed_over[1], &client, sizeof client) < 0)
                return 1;
        } else if (fork()) {
            close(client);
        } else {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            close(listener);
            serve(client);
            _exit(0);
        }
    }
}
