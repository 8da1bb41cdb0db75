/*
 * A server with two workers, each on a UNIX socket of its own: PREFIX0 and PREFIX1.
 * A request of "shell" takes the hidden branch, whose shell only creates the file MARKER.
 *
 *   server PREFIX MARKER
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static void hidden_branch(int client, const char *marker)
{
    pid_t child = fork();
    if (!child) {
        dup2(client, STDOUT_FILENO);
        execl("/bin/sh", "sh", "-c", ": > \"$0\"", marker, NULL);
        _exit(1);
    }
    waitpid(child, NULL, 0);
}

static void serve(int listener, const char *marker)
{
    pid_t self = getpid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
        char request[16] = "";
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request - 1) > 0 && !strcmp(request, "shell"))
            hidden_branch(client, marker);
        send(client, &self, sizeof self, MSG_NOSIGNAL);
        close(client);
    }
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    for (int worker = 0; worker < 2; worker++) {
        struct sockaddr_un address = {.sun_family = AF_UNIX};
        snprintf(address.sun_path, sizeof address.sun_path, "%s%d", arguments[1], worker);
        int listener = socket(AF_UNIX, SOCK_STREAM, 0);
        if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 16))
            return 1;
        if (!fork())
            serve(listener, arguments[2]);
    }
    return write(STDOUT_FILENO, ".", 1) != 1 || wait(NULL) < 0;
}
