/*
 * Every call from the program to the driver passes through here. No signature is needed: the argument registers and
 * the top of the stack are handed on as they came, which is how functions newer than this code are gated.
 */
#include "preload/call.h"

#include "preload/room.h"
#include "preload/self.h"

/* The driver's longest argument list takes 9 words of stack. */
struct stack_words {
    uint64_t words[16];
};

#define PARAMETERS                                                                                           \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, double x0, double x1, double x2, \
        double x3, double x4, double x5, double x6, double x7, struct stack_words stack
#define ARGUMENTS a, b, c, d, e, f, x0, x1, x2, x3, x4, x5, x6, x7, stack

typedef uint64_t any_function(PARAMETERS);
any_function call_dispatch;

/* A smaller copy costs its round trip and not its bytes, as when a program reads back one number. */
#define LARGE_COPY (64 * KIB)

static inline void note_work(enum call_kind kind, uint64_t third_argument)
{
    if (kind == CALL_LAUNCH) {
        gate_count(&thread.slot->launches);
    } else if (kind == CALL_COPY || kind == CALL_HAUL) {
        bool large = kind == CALL_HAUL || third_argument >= LARGE_COPY;
        thread.slot->copied |= large;
        gate_await(large ? AWAITS_COPY : AWAITS_SYNC);
    }
}

/* The words above a short argument list belong to the caller's frame. */
__attribute__((no_sanitize_address)) uint64_t call_dispatch(PARAMETERS)
{
    struct entry *entry = &entries[entry_called];
    any_function *real = (any_function *)atomic_load_explicit(&entry->real, memory_order_acquire);
    if (__builtin_expect(!real, 0) && !(real = (any_function *)entry_resolve(entry)))
        return CUDA_ERROR_NOT_SUPPORTED;
    const struct rule *rule = entry->rule;
    /* The driver, or a tool inside it, may call its own exports. */
    if (thread.entry || !(self_managed() || (rule->kind == CALL_SETUP && self_configure())))
        return real(ARGUMENTS);

    any_function *function = rule->hook ? (any_function *)rule->hook : real;
    uint64_t result;
    thread.entry = entry;
    if (rule->kind >= CALL_POLL) {
        gate_poll_begin();
        if (rule->kind == CALL_SETTLED) {
            gate_await(thread.slot->copied ? AWAITS_COPY : AWAITS_SYNC);
            result = self.in_driver ? CUDA_SUCCESS : function(ARGUMENTS);
            thread.slot->copied &= (CUresult)result == CUDA_ERROR_NOT_READY;
            gate_await(AWAITS_NOTHING);
        } else {
            result = function(ARGUMENTS);
        }
        gate_poll_end();
    } else {
        gate_enter();
        note_work(rule->kind, c);
        result = function(ARGUMENTS);
        gate_await(AWAITS_NOTHING);
        if ((CUresult)result == CUDA_ERROR_OUT_OF_MEMORY && (rule->kind == CALL_GROWS || rule->kind == CALL_LAUNCH)) {
            struct room room = room_guess();
            while (room_wait(&room, (CUresult)result))
                result = function(ARGUMENTS);
        } else if (rule->kind == CALL_MARKS && (CUresult)result == CUDA_SUCCESS) {
            self_limit(rule->limit);
        }
        gate_leave();
    }
    thread.entry = NULL;
    return result;
}
