/* A neighbour that gpudoze does not manage. Until SIGTERM it takes device memory and gives it back, at random. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "gpu.h"

enum { UNIT = 2 << 20 };

static unsigned short random_state[3];
static sigset_t stop_signals;

/* Returns false once told to stop. */
static bool linger(uint64_t most_milliseconds)
{
    uint64_t nanoseconds = (uint64_t)(erand48(random_state) * (double)most_milliseconds * 1e6);
    struct timespec time = {(time_t)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
    return sigtimedwait(&stop_signals, NULL, &time) < 0;
}

/* Takes between half of `most` and all of it, or whatever is left. Losing a race for it is no failure. */
static bool grab(uint64_t most, CUdeviceptr *address)
{
    size_t available, total;
    *address = 0;
    if (!CU(cuMemGetInfo, &available, &total))
        return false;
    uint64_t wanted = (uint64_t)((1 + erand48(random_state)) / 2 * (double)most);
    uint64_t size = MIN(wanted, available) / UNIT * UNIT;
    CUresult result = size ? driver.cuMemAlloc(address, size) : CUDA_SUCCESS;
    return result == CUDA_ERROR_OUT_OF_MEMORY || driver_succeeded(result, "cuMemAlloc");
}

static bool meddle(uint64_t most, uint64_t milliseconds)
{
    uint64_t grabs = 0;
    for (bool going = true; going && linger(milliseconds);) {
        CUdeviceptr address;
        if (!grab(most, &address))
            return false;
        going = linger(milliseconds);
        if (address && !CU(cuMemFree, address))
            return false;
        grabs += address != 0;
    }
    say("grabs=%" PRIu64, grabs);
    return true;
}

int main(int argc, char **argv)
{
    sigemptyset(&stop_signals);
    sigaddset(&stop_signals, SIGTERM);
    sigaddset(&stop_signals, SIGINT);
    sigprocmask(SIG_BLOCK, &stop_signals, NULL);

    uint64_t seed, most, milliseconds;
    bool ready = (argc == 4 || FAIL("usage: outsider SEED MOST_BYTES MOST_MILLISECONDS")) &&
                 parse_number(argv[1], &seed) && parse_number(argv[2], &most) && parse_number(argv[3], &milliseconds) &&
                 driver_load("link", false) && gpu_enter();
    outcome_print();
    if (!ready)
        return 1;
    random_state[1] = (unsigned short)seed;
    meddle(most, milliseconds);
    return outcome_print() ? 0 : 1;
}
