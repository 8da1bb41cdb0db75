/*
 * Reports COUNT addresses from each of THREADS threads, then ends as told.
 * A thread's addresses are 2001:db8:THREAD::N.
 *
 *   reporter CHANNEL FLAGS THREADS COUNT close|exit|crash|scribble|fork
 */
#include <libebph.h>
#include <netinet/in.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_THREADS = 64, SCRIBBLES = 200000 };

static struct ebph_writer *writer;
static long count;
static pthread_barrier_t all_have_rings;

static void report(long thread, long number)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6};
    uint32_t words[] = {htonl(0x20010db8), htonl(thread << 16), 0, htonl(number)};
    memcpy(&address.sin6_addr, words, sizeof words);
    if (ebph_report_address(writer, (struct sockaddr *)&address))
        abort();
}

static void *report_all(void *thread)
{
    for (long number = 0; number < count; number++) {
        report((long)thread, number);
        if (!number)
            pthread_barrier_wait(&all_have_rings);
    }
    return NULL;
}

static void scribble(void)
{
    char line[256];
    unsigned long start = 0, end = 0;
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, "ebph-reports"))
            sscanf(line, "%lx-%lx", &start, &end);
    for (int turn = 0; turn < SCRIBBLES; turn++) {
        unsigned long place = random() % (turn % 2 ? 512 : (end - start) / 8);
        ((unsigned long *)start)[turn % 50 ? place : 0] = (unsigned long)random() << random() % 34;
        if (turn % 1000 == 0)
            usleep(1000);
    }
    for (int file = 3; file < 16; file++)
        if (!ftruncate(file, 0))
            abort();
}

int main(int words, char **word)
{
    pthread_t threads[MOST_THREADS];
    if (words != 6 || !(writer = ebph_writer_open(NULL, word[1], atoi(word[2]))))
        return perror("reporter"), 1;
    long thread_count = atol(word[3]);
    count = atol(word[4]);
    pthread_barrier_init(&all_have_rings, NULL, thread_count);
    for (long thread = 0; thread < thread_count; thread++)
        pthread_create(&threads[thread], NULL, report_all, (void *)thread);
    for (long thread = 0; thread < thread_count; thread++)
        pthread_join(threads[thread], NULL);
    if (!strcmp(word[5], "crash"))
        raise(SIGKILL);
    if (!strcmp(word[5], "scribble"))
        scribble();
    if (!strcmp(word[5], "fork")) {
        pid_t child = fork();
        report(0, 0);
        waitpid(child, NULL, 0);
    }
    if (!strcmp(word[5], "close"))
        ebph_writer_close(writer);
    return 0;
}
