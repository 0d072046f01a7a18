#include "distributed/transport.h"

#include <sched.h>
#include <time.h>

#include "base/numbers.h"
#include "base/os/thread.h"

/* A nap is a small share of the wait so far, so it never adds much to it. */
tn_status tn_transport_pause(const tn_roster *roster, int64_t began_ns, tn_error *err) {
  enum { SPIN_NS = 1000000, NAP_RATIO = 16, LONGEST_NAP_NS = 2000000 };
  int64_t waited_ns = tn_now_ns() - began_ns;
  if (waited_ns / 1000000000 >= roster->timeout_s) {
    return TN_FAIL(err, TN_DEADLINE_EXCEEDED,
                   "no answer came in %d s. A process has stopped, is late, or is running another program; "
                   "TENON_COLLECTIVE_TIMEOUT allows more seconds",
                   roster->timeout_s);
  }
  if (waited_ns < SPIN_NS) {
    sched_yield();
  } else {
    nanosleep(&(struct timespec){.tv_nsec = tn_min(waited_ns / NAP_RATIO, LONGEST_NAP_NS)}, NULL);
  }
  return TN_OK;
}
