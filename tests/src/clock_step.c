// Moves the wall clock by STEP_SECONDS while the file `stepped` exists.

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    long result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && !access("stepped", F_OK)) now->tv_sec += STEP_SECONDS;
    return result;
}
