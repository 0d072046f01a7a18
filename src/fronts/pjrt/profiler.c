/* PJRT's Profiler extension. A profile goes to the host as an XSpace, XProf's protocol buffer, with a plane for each
 * device. The host sets no struct_size in these arguments. */
#include <stdlib.h>
#include <time.h>

#include "base/os/thread.h"
#include "device/profile.h"
#include "fronts/pjrt/objects.h"
#include "fronts/pjrt/proto.h"
#include "read/mlir.h"
#include "runtime/queue/fork.h"

typedef struct {
  bool is_running;
  tn_profile_event *events;
  tn_arena *arena;
  tn_text space;
} profiler;

/* ---- The protocol buffer ---- */

/* Field numbers, by message. A map is a list of entries, and both kinds of metadata start alike. */
enum { SPACE_PLANE = 1 };
enum { PLANE_ID = 1, PLANE_NAME = 2, PLANE_LINE = 3, PLANE_EVENT_METADATA = 4, PLANE_STAT_METADATA = 5 };
enum { LINE_ID = 1, LINE_NAME = 2, LINE_START_NS = 3, LINE_EVENT = 4 };
enum { EVENT_METADATA = 1, EVENT_OFFSET_PS = 2, EVENT_DURATION_PS = 3, EVENT_STAT = 4 };
enum { STAT_METADATA = 1, STAT_REFERENCE = 7 };
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, METADATA_ID = 1, METADATA_NAME = 2 };

typedef struct {
  tn_text message;
  tn_names event_names, stat_names;
} plane;

/* The number of the metadata with this name, which is added if it is new. */
static int64_t intern(plane *p, int field, const char *name) {
  tn_arena *arena = p->message.arena;
  tn_names *names = field == PLANE_EVENT_METADATA ? &p->event_names : &p->stat_names;
  tn_id id = tn_names_get(names, name, strlen(name));
  if (id != TN_NO_ID) return id;
  id = names->entries.count + 1;
  tn_names_set(arena, names, name, strlen(name), id);
  tn_text metadata = {.arena = arena}, entry = metadata;
  tn_proto_put_int(&metadata, METADATA_ID, id);
  tn_proto_put_string(&metadata, METADATA_NAME, name);
  tn_proto_put_int(&entry, ENTRY_KEY, id);
  tn_proto_put_message(&entry, ENTRY_VALUE, metadata);
  tn_proto_put_message(&p->message, field, entry);
  return id;
}

static void put_stat(plane *p, tn_text *event, const char *name, const char *value) {
  tn_text stat = {.arena = event->arena};
  tn_proto_put_int(&stat, STAT_METADATA, intern(p, PLANE_STAT_METADATA, name));
  tn_proto_put_int(&stat, STAT_REFERENCE, intern(p, PLANE_STAT_METADATA, value));
  tn_proto_put_message(event, EVENT_STAT, stat);
}

static tn_text write_event(plane *p, const tn_profile_event *launch, int64_t start_ns) {
  tn_launch_label label = launch->label;
  tn_text event = {.arena = p->message.arena};
  tn_proto_put_int(&event, EVENT_METADATA, intern(p, PLANE_EVENT_METADATA, label.scope[0] ? label.scope : label.name));
  tn_proto_put_int(&event, EVENT_OFFSET_PS, (launch->began_ns - start_ns) * 1000);
  tn_proto_put_int(&event, EVENT_DURATION_PS, (launch->ended_ns - launch->began_ns) * 1000);
  put_stat(p, &event, "hlo_module", label.program);
  put_stat(p, &event, "kernel", label.name);
  return event;
}

static bool is_on_same_device(const tn_profile_event *a, const tn_profile_event *b) {
  return a->device == b->device && a->is_on_gpu == b->is_on_gpu;
}

/* The host's clock is the wall's. */
static int64_t wall_ns_of(int64_t monotonic_ns) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return monotonic_ns - tn_now_ns() + (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* For the device of `first`, which is its first event. */
static tn_text write_plane(tn_arena *arena, const tn_profile_event *first) {
  plane p = {.message.arena = arena};
  tn_text line = {.arena = arena};
  tn_proto_put_int(&p.message, PLANE_ID, first->device);
  tn_proto_put_string(&p.message, PLANE_NAME,
                      tn_arena_format(arena, "/device:%s:%d", first->is_on_gpu ? "GPU" : "CUSTOM", first->device));
  tn_proto_put_int(&line, LINE_ID, 1);
  tn_proto_put_string(&line, LINE_NAME, "Tenon kernels");
  tn_proto_put_int(&line, LINE_START_NS, wall_ns_of(first->began_ns));
  for (const tn_profile_event *launch = first; launch; launch = launch->next) {
    if (is_on_same_device(launch, first))
      tn_proto_put_message(&line, LINE_EVENT, write_event(&p, launch, first->began_ns));
  }
  tn_proto_put_message(&p.message, PLANE_LINE, line);
  return p.message;
}

static void write_space(tn_arena *arena, void *context) {
  profiler *own = context;
  bool is_written[2][TN_MAX_DEVICES] = {{false}};
  own->space = (tn_text){.arena = arena};
  for (const tn_profile_event *launch = own->events; launch; launch = launch->next) {
    bool *is_done = &is_written[launch->is_on_gpu][launch->device];
    if (!*is_done) tn_proto_put_message(&own->space, SPACE_PLANE, write_plane(arena, launch));
    *is_done = true;
  }
}

/* ---- The table ---- */

typedef struct {
  size_t struct_size;
  const char *options;
  size_t options_size;
  profiler *made;
} create_args;

/* Only collecting has the last two. */
typedef struct {
  size_t struct_size;
  profiler *own;
  const char *buffer;
  size_t buffer_size_in_bytes;
} profiler_args;

static tn_pjrt_error *create(create_args *args) {
  args->made = calloc(1, sizeof *args->made);
  return args->made ? NULL : tn_pjrt_error_create(&(tn_error){TN_RESOURCE_EXHAUSTED, "out of host memory"});
}

static tn_pjrt_error *start(profiler_args *args) {
  if (!args->own->is_running) args->own->is_running = !tn_fork_failure() && tn_profile_start();
  return NULL;
}

static void drop_events(profiler *own) {
  for (tn_profile_event *next; own->events; own->events = next) {
    next = own->events->next;
    free(own->events);
  }
}

static tn_pjrt_error *stop(profiler_args *args) {
  profiler *own = args->own;
  if (!own->is_running || tn_fork_failure()) return NULL;
  drop_events(own);
  own->events = tn_profile_stop();
  own->is_running = false;
  return NULL;
}

static tn_pjrt_error *destroy(profiler_args *args) {
  if (!args->own) return NULL;
  stop(args);
  drop_events(args->own);
  tn_arena_destroy(args->own->arena);
  free(args->own);
  return NULL;
}

/* The bytes are lent until the profiler is destroyed. */
static tn_pjrt_error *collect(profiler_args *args) {
  profiler *own = args->own;
  tn_error err;
  if ((!own->arena && tn_arena_create(&err, &own->arena) != TN_OK) ||
      tn_arena_run(own->arena, write_space, own, &err) != TN_OK)
    return tn_pjrt_error_create(&err);
  args->buffer = own->space.chars;
  args->buffer_size_in_bytes = own->space.length;
  return NULL;
}

static tn_pjrt_error *read_code(tn_pjrt_error_code_args *args) {
  tn_pjrt_error_code(args);
  return NULL;
}

/* Its errors are PJRT's, with the same arguments. Older hosts crash on a table with any more slots. */
static const struct {
  TN_PJRT_HEADER;
  void (*error_destroy)(tn_pjrt_error_destroy_args *args);
  void (*error_message)(tn_pjrt_error_message_args *args);
  tn_pjrt_error *(*error_get_code)(tn_pjrt_error_code_args *args);
  tn_pjrt_error *(*create)(create_args *args);
  tn_pjrt_error *(*steps[4])(profiler_args *args);
} table = {sizeof table, NULL,   tn_pjrt_error_destroy,          tn_pjrt_error_message,
           read_code,    create, {destroy, start, stop, collect}};

struct tn_pjrt_profiler_extension {
  TN_PJRT_EXTENSION_HEADER;
  const void *profiler_api;
  int64_t traceme_context_id;
};

const struct tn_pjrt_profiler_extension tn_pjrt_profiler_extension = {
    .struct_size = sizeof tn_pjrt_profiler_extension, .type = TN_PJRT_PROFILER_EXTENSION, .profiler_api = &table};
