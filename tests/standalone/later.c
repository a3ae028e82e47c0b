/* Preloaded, it puts the date DAYS days on, and leaves the monotonic clocks alone.
   libfaketime would do that too, but Redis's allocator and Python's sleep both fail under it. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int failed = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += DAYS * 86400L;
    return failed;
}

int gettimeofday(struct timespec *now, void *zone) { /* A timeval is laid out alike. */
    int failed = clock_gettime(CLOCK_REALTIME, now);
    now->tv_nsec /= 1000;
    return failed;
}

time_t time(time_t *result) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (result) *result = now.tv_sec;
    return now.tv_sec;
}
