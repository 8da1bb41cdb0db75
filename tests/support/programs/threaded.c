/* Starts and joins some threads. With an argument, it also makes a call that it otherwise omits. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

static void *work(void *argument)
{
    return argument;
}

int main(int count, char **arguments)
{
    struct utsname name;
    (void)arguments;
    for (int number = 0; number < 4; number++) {
        pthread_t thread;
        int error = pthread_create(&thread, NULL, work, NULL);
        if (error || pthread_join(thread, NULL))
            return puts(strerror(error)), 1;
    }
    puts(count > 1 && uname(&name) ? strerror(errno) : "done");
    return 0;
}
