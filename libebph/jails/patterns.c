/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "patterns.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* From PCRE2's stable ABI. Every system has the library, and this way none needs its header. */
enum {
    DUPNAMES = 0x40,
    MULTILINE = 0x400,
    UCP = 0x20000,
    UTF = 0x80000,
    NO_UTF_CHECK = 0x40000000
};
enum { INFO_CAPTURECOUNT = 4, INFO_NAMECOUNT = 17, INFO_NAMEENTRYSIZE, INFO_NAMETABLE };
enum { JIT_COMPLETE = 1, NO_MATCH = -1 };
#define UNSET (~(size_t)0)

typedef int matcher(void *code, const char *, size_t, size_t, u32, void *data, void *context);

#define PCRE2_FUNCTIONS(X)                                                                         \
    X(void *, compile, (const char *, size_t, u32, int *, size_t *, void *))                       \
    X(void, code_free, (void *))                                                                   \
    X(int, jit_compile, (void *, u32))                                                             \
    X(int, pattern_info, (void *, u32, void *))                                                    \
    X(int, get_error_message, (int, char *, size_t))                                               \
    X(void *, match_data_create, (u32, void *))                                                    \
    X(void, match_data_free, (void *))                                                             \
    X(size_t *, get_ovector_pointer, (void *))                                                     \
    X(void *, match_context_create, (void *))                                                      \
    X(int, set_match_limit, (void *, u32))                                                         \
    X(void *, jit_stack_create, (size_t, size_t, void *))                                          \
    X(void, jit_stack_assign, (void *, void *, void *))                                            \
    X(int, match, (void *, const char *, size_t, size_t, u32, void *, void *))                     \
    X(int, jit_match, (void *, const char *, size_t, size_t, u32, void *, void *))

#define DECLARE(result, name, parameters) result(*name) parameters;
static struct {
    PCRE2_FUNCTIONS(DECLARE)
} pcre2;

enum { MOST_STEPS = 2000000, LARGEST_STACK = 8 << 20, TICK_NANOSECONDS = 20000000 };
enum { EXTRA_TICKS_FOR_FIRST_RUN = 5 };

struct variant {
    void *code;
    matcher *match;
};

struct pattern {
    struct variant for_ascii, for_unicode; /* the first is much the quicker */
    u32 group_count;
    void *data;
    size_t *offsets;
    struct {
        u16 number, field;
    } groups[];
};

/* A name that ends in * stands for all that begin so. */
static const struct {
    const char *name;
    enum field field;
} field_names[] = {
    {"ip4", FIELD_ADDRESS},       {"ip6", FIELD_ADDRESS},
    {"alt_ip*", FIELD_ADDRESS},   {"dns", FIELD_NAME},
    {"host", FIELD_NAME},         {"alt_dns*", FIELD_NAME},
    {"alt_host*", FIELD_NAME},    {"cidr", FIELD_PREFIX_LENGTH},
    {"user", FIELD_USER},         {"alt_user*", FIELD_OTHER_USER},
    {"mlfid", FIELD_SESSION},     {"mlfforget", FIELD_FORGET},
    {"mlfgained", FIELD_GAINED},  {"nofail", FIELD_NO_FAILURE},
    {"content", FIELD_CONTENT},   {"skiplines", FIELD_SKIPPED},
    {"_times", FIELD_TIMES},      {"_cut", FIELD_CUT},
    {"_year", FIELD_YEAR},        {"_month", FIELD_MONTH},
    {"_day", FIELD_DAY},          {"_hour", FIELD_HOUR},
    {"_half", FIELD_HALF_OF_DAY}, {"_minute", FIELD_MINUTE},
    {"_second", FIELD_SECOND},    {"_zone", FIELD_ZONE},
    {"_epoch", FIELD_EPOCH},      {"_tai", FIELD_TAI},
    {"_header", FIELD_HEADER},    {"_host", FIELD_HOST},
    {"_program", FIELD_PROGRAM},  {"_pid", FIELD_PID},
    {"_partial", FIELD_PARTIAL},  {"_rest", FIELD_REST},
};

sigjmp_buf too_slow;
static void *context;
static pid_t watched_thread;
static volatile sig_atomic_t is_in_jit, ticks, all_ticks;

static bool load_pcre2(void)
{
    void *library = context ? NULL : dlopen("libpcre2-8.so.0", RTLD_NOW);
    if (!library)
        return context;
#define RESOLVE(result, name, parameters)                                                          \
    if (!(pcre2.name = dlsym(library, "pcre2_" #name "_8")))                                       \
        return false;
    PCRE2_FUNCTIONS(RESOLVE)
    if (!(context = pcre2.match_context_create(NULL)))
        return false;
    pcre2.set_match_limit(context, MOST_STEPS);
    pcre2.jit_stack_assign(context, NULL, pcre2.jit_stack_create(32 << 10, LARGEST_STACK, NULL));
    return true;
}

/*
 * PCRE2's own limit starts afresh at each place in the line, so it does not bound a search.
 * Compiled code takes no lock and allocates nothing, so it is safe to leave at any point.
 */
static void on_tick(int signal)
{
    (void)signal;
    all_ticks = (all_ticks + 1) & 0xffff;
    if (++ticks > 1 && is_in_jit) {
        is_in_jit = false;
        siglongjmp(too_slow, 1);
    }
}

/* On the thread's own clock, so that a busy machine does not make a line too slow. */
static void start_watchdog(void)
{
    timer_t timer;
    struct sigaction action = {.sa_handler = on_tick, .sa_flags = SA_RESTART | SA_NODEFER};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM};
    struct itimerspec period = {{0, TICK_NANOSECONDS}, {0, TICK_NANOSECONDS}};
    event._sigev_un._tid = watched_thread = gettid();
    if (!sigaction(SIGVTALRM, &action, NULL) &&
        !timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer))
        timer_settime(timer, 0, &period, NULL);
}

int patterns_clock(void)
{
    return all_ticks;
}

void patterns_begin_line(void)
{
    if (!watched_thread)
        start_watchdog();
    ticks = 0;
}

static bool compile_variant(struct variant *variant, const char *source, u32 options, int *problem,
                            size_t *offset)
{
    variant->code = pcre2.compile(source, strlen(source), options, problem, offset, NULL);
    return variant->code;
}

static enum field field_named(const char *name)
{
    for (size_t i = 0; i < sizeof field_names / sizeof *field_names; i++) {
        size_t length = strcspn(field_names[i].name, "*");
        if (!strncmp(name, field_names[i].name, length) &&
            (field_names[i].name[length] || !name[length]))
            return field_names[i].field;
    }
    return FIELDS;
}

static struct pattern *describe_groups(void *code)
{
    u32 count, entry_size, captures;
    const u8 *entry;
    pcre2.pattern_info(code, INFO_NAMECOUNT, &count);
    pcre2.pattern_info(code, INFO_NAMEENTRYSIZE, &entry_size);
    pcre2.pattern_info(code, INFO_NAMETABLE, &entry);
    pcre2.pattern_info(code, INFO_CAPTURECOUNT, &captures);
    struct pattern *pattern = calloc(1, sizeof *pattern + count * sizeof *pattern->groups);
    if (!pattern || !(pattern->data = pcre2.match_data_create(captures + 1, NULL)))
        abort();
    pattern->offsets = pcre2.get_ovector_pointer(pattern->data);
    for (; count--; entry += entry_size) {
        enum field field = field_named((const char *)entry + 2);
        pattern->groups[pattern->group_count].number = entry[0] << 8 | entry[1];
        pattern->groups[pattern->group_count].field = field;
        pattern->group_count += field != FIELDS;
    }
    return pattern;
}

struct pattern *pattern_compile(const char *source, bool multiline, char *error, size_t room)
{
    struct variant for_unicode = {0};
    u32 options = DUPNAMES | (multiline ? MULTILINE : 0);
    int problem;
    size_t offset;
    char message[200];
    if (!load_pcre2()) {
        snprintf(error, room, "libpcre2-8.so.0 is missing; install libpcre2-8-0");
        return NULL;
    }
    if (!compile_variant(&for_unicode, source, options | UTF | UCP, &problem, &offset)) {
        pcre2.get_error_message(problem, message, sizeof message);
        snprintf(error, room, "%s", message);
        return NULL;
    }
    struct pattern *pattern = describe_groups(for_unicode.code);
    pattern->for_unicode = for_unicode;
    compile_variant(&pattern->for_ascii, source, options, &problem, &offset);
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    pcre2.code_free(pattern->for_ascii.code);
    pcre2.code_free(pattern->for_unicode.code);
    pcre2.match_data_free(pattern->data);
    free(pattern);
}

static struct text group(struct pattern *pattern, struct text subject, int number)
{
    size_t *ends = pattern->offsets + 2 * number;
    return (struct text){subject.start + ends[0], ends[1] > ends[0] ? ends[1] - ends[0] : 0};
}

bool pattern_search(struct pattern *pattern, struct text subject, bool is_ascii,
                    struct fields *fields)
{
    struct variant *variant =
        is_ascii && pattern->for_ascii.code ? &pattern->for_ascii : &pattern->for_unicode;
    if (!variant->match) {
        variant->match =
            pcre2.jit_compile(variant->code, JIT_COMPLETE) ? pcre2.match : pcre2.jit_match;
        /* Compiling, and running cold code, are not the fault of the line that comes first. */
        ticks = -EXTRA_TICKS_FOR_FIRST_RUN;
    }
    is_in_jit = variant->match == pcre2.jit_match;
    int groups = variant->match(variant->code, subject.start, subject.size, 0, NO_UTF_CHECK,
                                pattern->data, context);
    is_in_jit = false;
    if (groups < NO_MATCH)
        siglongjmp(too_slow, 1);
    if (groups == NO_MATCH || !fields)
        return groups != NO_MATCH;
    fields->of[FIELD_WHOLE] = group(pattern, subject, 0);
    for (u32 i = 0; i < pattern->group_count; i++) {
        int number = pattern->groups[i].number;
        if (number >= groups)
            pattern->offsets[2 * number] = pattern->offsets[2 * number + 1] = UNSET;
        else if (pattern->offsets[2 * number] != UNSET)
            fields->of[pattern->groups[i].field] = group(pattern, subject, number);
    }
    return true;
}

bool pattern_skipped(struct pattern *pattern, size_t offset)
{
    for (u32 i = 0; i < pattern->group_count; i++) {
        size_t *ends = pattern->offsets + 2 * pattern->groups[i].number;
        if (pattern->groups[i].field == FIELD_SKIPPED && ends[0] <= offset && offset < ends[1])
            return true;
    }
    return false;
}
