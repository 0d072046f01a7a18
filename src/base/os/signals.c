#include "base/os/signals.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

enum { LAST_CLASSIC_SIGNAL = 31 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int open_pairs; /* only the first saves, since a later one might find the driver's handlers */
static struct sigaction saved[LAST_CLASSIC_SIGNAL + 1];

static int child_keepers;
static struct sigaction discarding; /* the host's action for SIGCHLD, while there are keepers */

static bool discards_children(const struct sigaction *action) {
  return action->sa_handler == SIG_IGN || action->sa_flags & SA_NOCLDWAIT;
}

static struct sigaction keeping_children(struct sigaction action) {
  if (action.sa_handler == SIG_IGN) action.sa_handler = SIG_DFL;
  action.sa_flags &= ~SA_NOCLDWAIT;
  return action;
}

bool tn_signals_keep_children(void) {
  pthread_mutex_lock(&lock);
  if (child_keepers == 0) sigaction(SIGCHLD, NULL, &discarding);
  bool keeps = discards_children(&discarding);
  if (keeps && child_keepers++ == 0) {
    struct sigaction keeping = keeping_children(discarding);
    sigaction(SIGCHLD, &keeping, NULL);
  }
  pthread_mutex_unlock(&lock);
  return keeps;
}

/* Unless the host has chosen another action meanwhile, its own children that ended are reaped as it wished. */
void tn_signals_release_children(void) {
  struct sigaction now;
  pthread_mutex_lock(&lock);
  if (--child_keepers == 0 && sigaction(SIGCHLD, NULL, &now) == 0 &&
      now.sa_handler == keeping_children(discarding).sa_handler) {
    sigaction(SIGCHLD, &discarding, NULL);
    while (waitpid(-1, NULL, WNOHANG) > 0) continue;
  }
  pthread_mutex_unlock(&lock);
}

void tn_signals_save(void) {
  pthread_mutex_lock(&lock);
  for (int number = 1; open_pairs == 0 && number <= LAST_CLASSIC_SIGNAL; number++)
    sigaction(number, NULL, &saved[number]);
  open_pairs++;
  pthread_mutex_unlock(&lock);
}

/* A takeover includes SIGSEGV, which hosts leave alone once they run. Any other change is the host's own. */
static bool were_taken_over(void) {
  struct sigaction now;
  return sigaction(SIGSEGV, NULL, &now) == 0 && now.sa_handler != saved[SIGSEGV].sa_handler;
}

void tn_signals_restore(void) {
  pthread_mutex_lock(&lock);
  bool restores = were_taken_over();
  for (int number = 1; restores && number <= LAST_CLASSIC_SIGNAL; number++) {
    if (number != SIGCHLD && saved[number].sa_handler != SIG_DFL) sigaction(number, &saved[number], NULL);
  }
  open_pairs--;
  pthread_mutex_unlock(&lock);
}
