#include "base/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

enum { LAST_CLASSIC_SIGNAL = 31 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int open_pairs; /* only the first saves, since a later one might find the driver's handlers */
static struct sigaction saved[LAST_CLASSIC_SIGNAL + 1];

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
    if (saved[number].sa_handler != SIG_DFL) sigaction(number, &saved[number], NULL);
  }
  open_pairs--;
  pthread_mutex_unlock(&lock);
}
