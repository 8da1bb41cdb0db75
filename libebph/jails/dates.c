/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "dates.h"

#include <ctype.h>
#include <stdlib.h>
#include <time.h>

static bool is_digit(char character)
{
    return character >= '0' && character <= '9';
}

/* The first run of digits. */
u64 number_in(struct text text)
{
    u64 number = 0;
    size_t at = 0;
    while (at < text.size && !is_digit(text.start[at]))
        at++;
    for (int digits = 0; at < text.size && is_digit(text.start[at]) && digits < 18; digits++)
        number = 10 * number + text.start[at++] - '0';
    return number;
}

static int month_in(struct text text)
{
    char name[3] = "";
    for (size_t at = 0; at < sizeof name && at < text.size; at++)
        name[at] = text.start[at] | 0x20;
    for (int month = 0; month < 12; month++)
        if (!memcmp(name, &"janfebmaraprmayjunjulaugsepoctnovdec"[3 * month], sizeof name))
            return month;
    return number_in(text) - 1;
}

static struct {
    char name[8];
    int offset;
} zones[64];
static size_t zone_count;

EXPORTED void dates_add_zone(const char *name, int offset)
{
    if (zone_count < sizeof zones / sizeof *zones && strlen(name) < sizeof zones->name) {
        strcpy(zones[zone_count].name, name);
        zones[zone_count++].offset = offset;
    }
}

static int zone_in(struct text text, int otherwise)
{
    for (size_t at = 0; at + 3 <= text.size; at++) {
        if (text.start[at] != '+' && text.start[at] != '-')
            continue;
        int hours = number_in((struct text){text.start + at + 1, 2});
        int minutes = number_in((struct text){text.start + at + 3, text.size - at - 3});
        return (text.start[at] == '-' ? -60 : 60) * (60 * hours + minutes);
    }
    for (size_t i = 0; text.size && i < zone_count; i++)
        if (strlen(zones[i].name) == text.size && !memcmp(zones[i].name, text.start, text.size))
            return zones[i].offset;
    return otherwise;
}

/* mktime is slow, and the lines of one hour mostly come together. */
static time_t start_of_hour(struct tm wanted, int zone)
{
    static int known[5];
    static time_t known_start;
    int key[] = {wanted.tm_year, wanted.tm_mon, wanted.tm_mday, wanted.tm_hour, zone};
    if (memcmp(key, known, sizeof key)) {
        memcpy(known, key, sizeof key);
        wanted.tm_min = wanted.tm_sec = 0;
        wanted.tm_isdst = -1;
        known_start = zone == LOCAL_ZONE ? mktime(&wanted) : timegm(&wanted) - zone;
    }
    return known_start;
}

static struct tm calendar_at(time_t now, int zone)
{
    static time_t known_time;
    static int known_zone;
    static struct tm known;
    if (now != known_time || zone != known_zone) {
        time_t shifted = now + (zone == LOCAL_ZONE ? 0 : zone);
        (zone == LOCAL_ZONE ? localtime_r : gmtime_r)(&shifted, &known);
        known_time = now;
        known_zone = zone;
    }
    return known;
}

static u64 from_calendar(const struct text *of, int zone, time_t now)
{
    struct tm today = calendar_at(now, zone), date = today;
    date.tm_hour = number_in(of[FIELD_HOUR]);
    if (of[FIELD_HALF_OF_DAY].size)
        date.tm_hour = date.tm_hour % 12 + (tolower((u8)*of[FIELD_HALF_OF_DAY].start) == 'p') * 12;
    if (of[FIELD_MONTH].size)
        date.tm_mon = month_in(of[FIELD_MONTH]);
    if (of[FIELD_DAY].size)
        date.tm_mday = number_in(of[FIELD_DAY]);
    else if (60 * (date.tm_hour - today.tm_hour) + (int)number_in(of[FIELD_MINUTE]) >
             today.tm_min + 1)
        date.tm_mday--;
    /* With no year, it is the latest that is not over a day or so ahead. */
    int months_ahead = date.tm_mon - today.tm_mon, year = number_in(of[FIELD_YEAR]);
    int days_ahead = 31 * months_ahead + date.tm_mday - today.tm_mday;
    if (of[FIELD_YEAR].size)
        date.tm_year = year < 100 ? year + 100 : year - 1900;
    else if (days_ahead > (months_ahead ? 4 : 1))
        date.tm_year--;
    else if (days_ahead == -(31 * 11 + 30))
        date.tm_year++;
    time_t start = start_of_hour(date, zone);
    u64 seconds = 60 * number_in(of[FIELD_MINUTE]) + number_in(of[FIELD_SECOND]);
    return start > 0 ? 1000 * (start + seconds) : 1;
}

u64 date_of(const struct fields *fields, int zone, u64 now)
{
    const struct text *of = fields->of;
    if (of[FIELD_EPOCH].size) {
        u64 number = number_in(of[FIELD_EPOCH]);
        return number < 100000000000      ? number * 1000
               : number < 100000000000000 ? number
                                          : number / 1000;
    }
    if (of[FIELD_TAI].size == 16) {
        char digits[16] = "";
        memcpy(digits, of[FIELD_TAI].start + 1, 15);
        return 1000 * strtoull(digits, NULL, 16);
    }
    if (!of[FIELD_HOUR].size && !of[FIELD_DAY].size)
        return 0;
    return from_calendar(of, zone_in(of[FIELD_ZONE], zone), now / 1000);
}
