#include "base/process.h"
#include "unit.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

/* A child stays its thread's only for as long as that runs. */
static void *start_child_and_wait(void *channel)
{
    pid_t child = fork();
    if (child > 0 && write(*(int *)channel, &child, sizeof child) < 0)
        abort();
    for (;;)
        pause();
}

TEST(a_family_has_the_children_of_every_thread_after_their_parents)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork(), grandchild;
    if (child == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, start_child_and_wait, &ends[1]);
        pthread_join(thread, NULL);
    }
    assert_int_equal(read(ends[0], &grandchild, sizeof grandchild), sizeof grandchild);
    AUTO(buffer_free) struct buffer family = process_family(getpid());
    kill(grandchild, SIGKILL);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);

    const pid_t expected[] = {getpid(), child, grandchild};
    assert_int_equal(BUFFER_COUNT(&family, struct process_info), COUNT(expected));
    for (size_t i = 0; i < COUNT(expected); i++)
        assert_int_equal(BUFFER_ITEMS(&family, struct process_info)[i].id.pid, expected[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_family_has_the_children_of_every_thread_after_their_parents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
