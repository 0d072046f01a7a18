#include "device/profile.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_EVENTS = 1 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_added = PTHREAD_COND_INITIALIZER;
static atomic_bool is_on;
static int pending_count, event_count;
static tn_profile_event *first, **end = &first;

bool tn_profile_start(void) { return !atomic_exchange(&is_on, true); }
bool tn_profile_is_on(void) { return atomic_load_explicit(&is_on, memory_order_relaxed); }

tn_profile_event *tn_profile_stop(void) {
  pthread_mutex_lock(&lock);
  is_on = false;
  while (pending_count > 0) pthread_cond_wait(&has_added, &lock);
  tn_profile_event *events = first;
  first = NULL;
  end = &first;
  event_count = 0;
  pthread_mutex_unlock(&lock);
  return events;
}

bool tn_profile_announce(void) {
  if (!tn_profile_is_on()) return false;
  pthread_mutex_lock(&lock);
  bool has_room = is_on && event_count < MOST_EVENTS;
  event_count += has_room;
  pending_count += has_room;
  pthread_mutex_unlock(&lock);
  return has_room;
}

static const char *put(char **to, const char *string) {
  const char *start = *to;
  *to = stpcpy(*to, string) + 1;
  return start;
}

void tn_profile_add(tn_profile_event event) {
  tn_launch_label label = event.label;
  tn_profile_event *copy = malloc(sizeof *copy + strlen(label.program) + strlen(label.name) + strlen(label.scope) + 3);
  if (copy) {
    char *strings = (char *)(copy + 1);
    *copy = event;
    copy->label.program = put(&strings, label.program);
    copy->label.name = put(&strings, label.name);
    copy->label.scope = put(&strings, label.scope);
  }
  pthread_mutex_lock(&lock);
  *end = copy;
  if (copy) end = &copy->next;
  pending_count--;
  pthread_cond_broadcast(&has_added);
  pthread_mutex_unlock(&lock);
}
