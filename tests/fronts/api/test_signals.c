/* A host that ignores SIGCHLD, as Erlang's VM does. Every cache is empty, so a driver that starts a linker does so. */
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#include "backends.h"

static void do_nothing(int number) { (void)number; }

/* A launch may be done a moment before the driver says so to the library. */
static void await_action(struct sigaction expected) {
  for (int waited_ms = 0; waited_ms < 10000; waited_ms++) {
    struct sigaction now;
    assert_int_equal(sigaction(SIGCHLD, NULL, &now), 0);
    if (now.sa_handler == expected.sa_handler && (now.sa_flags & SA_NOCLDWAIT) == expected.sa_flags) return;
    usleep(1000);
  }
  fail_msg("the action for SIGCHLD was not put back");
}

/* qemu-user does not pass SA_NOCLDWAIT on to the kernel. */
static bool system_discards_children(void) {
  pid_t child = fork();
  if (child == 0) _exit(0);
  while (waitpid(child, NULL, 0) != child) {
    if (errno != EINTR) return true;
  }
  return false;
}

static void run_under(struct sigaction action, double alpha, double beta) {
  assert_int_equal(sigaction(SIGCHLD, &action, NULL), 0);
  bool is_discarded = system_discards_children();
  pid_t own_child = fork();
  if (own_child == 0) _exit(usleep(50000));

  float number = 3;
  tn_tensor x = {sizeof x, &number, TN_ON_HOST, .dtype = TN_F32};
  assert_ok(tn_axpby(&stream, &(tn_factor){.real = alpha}, &x, &(tn_factor){.real = beta}, &x, &err));
  assert_true(number == 3 * (alpha + beta));

  await_action(action);
  for (int waited_ms = 0; is_discarded && kill(own_child, 0) == 0; waited_ms++) { /* as it is for a zombie */
    assert_true(waited_ms < 10000);
    usleep(1000);
  }
}

static void sigchld_may_be_ignored(void **state) {
  (void)state;
  run_under((struct sigaction){.sa_handler = SIG_IGN}, 2, 0);
}

static void children_may_be_discarded(void **state) {
  (void)state;
  run_under((struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_NOCLDWAIT}, 2, 5);
}

static int run_group(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(sigchld_may_be_ignored),
                                     cmocka_unit_test(children_may_be_discarded)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

int main(void) {
  char folder[] = "/tmp/tenon-test-XXXXXX";
  if (!mkdtemp(folder) || setenv("POCL_CACHE_DIR", folder, 1) != 0 || setenv("TENON_CACHE_DIR", folder, 1) != 0 ||
      setenv("TENON_SELF_TEST", "0", 1) != 0)
    return 1;
  int failure_count = run_on_backends();
  return scratch_home_destroy(&(void *){strdup(folder)}) != 0 || failure_count > 0;
}
