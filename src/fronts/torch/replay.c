/* The kernels of PyTorch's device "tenon", for a call like one that has been recorded before.
 *
 * A call's key holds all that its steps depend on. The first call with a key asks Python for a recipe, and each call
 * then follows that: it adds the steps to the open batch, and makes the results. Any call that has no key or no recipe
 * goes to the kernel in Python, which would have added the same steps. python/tenon/torch/_device/replay.py is the
 * other half. Tenon is compiled against neither Python nor PyTorch, so both are called through their stable ABIs. Every
 * function here runs with the GIL. */
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/types.h>

#include "fronts/api/dlpack.h"
#include "tenon/tenon.h"

typedef struct object object;

typedef struct {
  const char *name;
  object *(*function)(object *self, object *arguments, object *keywords);
  int flags;
  const char *doc;
} method;

enum {
  TAKES_KEYWORDS = 3, /* METH_VARARGS | METH_KEYWORDS */
  EQUAL = 2,          /* Py_EQ */
  DL_EXTENSION = 12,  /* kDLExtDev */
  MOST_KEY_WORDS = 256,
  MOST_OPERANDS = 16,
  MOST_RESULTS = 8,                                        /* as in replay.py */
  MOST_OWNED = 16 * MOST_OPERANDS + 8 * MOST_RESULTS + 16, /* more temporaries than each of those needs */
};

/* What replay.py hands over, and the names of the attributes of nodes, batches, tensors and devices. */
/* clang-format off */
#define GIVEN(X)                                                                                                   \
  X(none) X(is_false) X(int_type) X(float_type) X(str_type) X(list_type) X(tuple_type) X(tensor_type)              \
  X(device_type) X(node_type) X(singleton_types) X(first_device) X(opened) X(zero) X(least_steps) X(acquire)       \
  X(release) X(from_dlpack) X(storage_of) X(is_neg) X(flush_at_a_cut)
#define NAMES(X)                                                                                                   \
  X(_cdata) X(content) X(layout) X(form) X(buffer) X(tape) X(mark) X(slot) X(steps) X(numbers) X(slot_count)       \
  X(inputs) X(results)
/* clang-format on */

#define FIELD(name) object *name;
static struct { GIVEN(FIELD) } given;
static struct { NAMES(FIELD) } names;
#undef FIELD

static struct {
#define TN_SYMBOL(library, result, name, parameters) result(*name) parameters;
#include "fronts/torch/symbols.def"
#undef TN_SYMBOL
} api;

/* One call. It owns its temporaries. After a failure, which leaves Python's exception set, its helpers do nothing. */

typedef struct {
  object *value; /* a tensor or a number */
  object *storage, *node;
} operand;

typedef struct {
  bool has_failed;
  int owned_count, word_count, operand_count;
  object *owned[MOST_OWNED];
  int64_t key[MOST_KEY_WORDS];
  operand operands[MOST_OPERANDS];
  object *batch, *mark, *steps;
  int64_t slot_count;
} call;

#define OWN(c, made) ((c)->has_failed ? NULL : own((c), (made)))
#define CHECK(c, status) ((c)->has_failed = (c)->has_failed || (status) < 0)
#define INVOKE(c, ...) OWN(c, api.PyObject_CallFunctionObjArgs(__VA_ARGS__, (object *)NULL))

/* Its arrays are too large to clear for every op. */
static void begin(call *c) {
  c->has_failed = false;
  c->owned_count = c->word_count = c->operand_count = 0;
  c->operands[0] = (operand){0};
}

static object *own(call *c, object *made) {
  if (made) c->owned[c->owned_count++] = made;
  c->has_failed |= !made;
  return made;
}

/* Gives a new reference to the result. */
static object *finish(call *c, object *result) {
  if (c->has_failed) result = NULL;
  api.Py_IncRef(result);
  while (c->owned_count > 0) api.Py_DecRef(c->owned[--c->owned_count]);
  return result;
}

static object *get(call *c, object *from, object *name) { return OWN(c, api.PyObject_GetAttr(from, name)); }

static void set(call *c, object *in, object *name, object *value) { CHECK(c, api.PyObject_SetAttr(in, name, value)); }

static object *from_integer(call *c, int64_t number) { return OWN(c, api.PyLong_FromLongLong(number)); }

static int64_t to_integer(object *number) { return number ? api.PyLong_AsLongLongAndOverflow(number, &(int){0}) : 0; }

static object *make_tuple(call *c, object *const *items, int count) {
  object *tuple = OWN(c, api.PyTuple_New(count));
  for (int i = 0; tuple && i < count; i++) {
    api.Py_IncRef(items[i]);
    api.PyTuple_SetItem(tuple, i, items[i]);
  }
  return tuple;
}

/* Making tensors. Importing one through DLPack is by far the quickest way to make it with its storage. */

typedef struct {
  int64_t device, code, bits, rank, address_count;
  int64_t sizes[]; /* the shape, and then the strides */
} description;

/* Libraries tell storages apart by their addresses, which no processor maps. storage.py has those below these. */
static const uint64_t first_address = (uint64_t)1 << 62, address_count = (uint64_t)1 << 61;

/* The caller holds the devices' lock. */
static object *allocate(call *c, object *described, object *content) {
  static tn_dl_managed imported; /* a dying storage looks here for a deleter, even at exit */
  static uint64_t next_address;
  if (c->has_failed) return NULL;
  description *d = (description *)api.PyBytes_AsString(described);
  imported.tensor = (tn_dl_tensor){.data = (void *)(uintptr_t)(first_address + next_address), /* NOLINT(*-int-to-ptr) */
                                   .device_type = DL_EXTENSION,
                                   .device_id = (int32_t)d->device,
                                   .rank = (int32_t)d->rank,
                                   .code = (uint8_t)d->code,
                                   .bits = (uint8_t)d->bits,
                                   .lanes = 1,
                                   .shape = d->sizes,
                                   .strides_elems = d->sizes + d->rank};
  next_address = (next_address + (uint64_t)d->address_count) % address_count;
  object *capsule = OWN(c, api.PyCapsule_New(&imported, "dltensor", NULL));
  object *tensor = INVOKE(c, given.from_dlpack, capsule);
  set(c, INVOKE(c, given.storage_of, tensor), names.content, content);
  return tensor;
}

/* Keys. Each function says whether the call can have one. */

typedef enum { KEY_TENSOR, KEY_NUMBER, KEY_INT, KEY_FLOAT, KEY_TEXT, KEY_LIST, KEY_SINGLETON, KEY_DEVICE } key_tag;

static bool add_bytes(call *c, const void *bytes, size_t size_bytes) {
  size_t count = (size_bytes + sizeof(int64_t) - 1) / sizeof(int64_t);
  if (count > (size_t)(MOST_KEY_WORDS - c->word_count)) return false;
  if (count == 0) return true;
  c->key[c->word_count + (int)count - 1] = 0;
  memcpy(c->key + c->word_count, bytes, size_bytes);
  c->word_count += (int)count;
  return true;
}

static bool add_tagged(call *c, key_tag tag, int64_t word) {
  return add_bytes(c, (int64_t[]){tag, word}, 2 * sizeof word);
}

static bool add_text(call *c, object *string) {
  ssize_t size_bytes = 0;
  const char *text = api.PyUnicode_AsUTF8AndSize(string, &size_bytes);
  c->has_failed |= !text;
  return text && add_tagged(c, KEY_TEXT, size_bytes) && add_bytes(c, text, (size_t)size_bytes);
}

static bool add_tensor(call *c, object *tensor) {
  if (c->operand_count == MOST_OPERANDS) return false;
  object *storage = INVOKE(c, given.storage_of, tensor), *node = get(c, storage, names.content);
  if (!node || node == given.none || INVOKE(c, given.is_neg, tensor) != given.is_false) return false;
  object *maker = get(c, node, names.tape);
  if (maker != given.none && maker != c->batch) return false; /* its batch failed */
  c->operands[c->operand_count++] = (operand){tensor, storage, node};

  int64_t form = to_integer(get(c, node, names.form)), rank, offset, *shape, *strides;
  void *impl = (void *)(intptr_t)to_integer(get(c, tensor, names._cdata)); /* NOLINT(*-int-to-ptr) */
  int32_t dtype;
  if (c->has_failed || api.aoti_torch_get_dim(&impl, &rank) || api.aoti_torch_get_sizes(&impl, &shape) ||
      api.aoti_torch_get_strides(&impl, &strides) || api.aoti_torch_get_storage_offset(&impl, &offset) ||
      api.aoti_torch_get_dtype(&impl, &dtype))
    return false;
  int64_t fields[] = {KEY_TENSOR, form, dtype, offset, rank};
  size_t list_bytes = (size_t)rank * sizeof rank;
  return add_bytes(c, fields, sizeof fields) && add_bytes(c, shape, list_bytes) && add_bytes(c, strides, list_bytes);
}

static bool add_number(call *c, object *number, bool is_whole, bool varies) {
  if (varies) {
    if (c->operand_count == MOST_OPERANDS) return false;
    c->operands[c->operand_count++] = (operand){.value = number};
    return add_tagged(c, KEY_NUMBER, is_whole);
  }
  if (!is_whole) return add_tagged(c, KEY_FLOAT, 0) && add_bytes(c, &(double){api.PyFloat_AsDouble(number)}, 8);
  int overflows;
  return add_tagged(c, KEY_INT, api.PyLong_AsLongLongAndOverflow(number, &overflows)) && !overflows;
}

static bool add_argument(call *c, object *x, bool numbers_vary);

static bool add_sequence(call *c, object *items, bool is_list, bool numbers_vary) {
  ssize_t count = (is_list ? api.PyList_Size : api.PyTuple_Size)(items);
  bool has_key = add_tagged(c, KEY_LIST, count);
  for (ssize_t i = 0; has_key && i < count; i++)
    has_key = add_argument(c, (is_list ? api.PyList_GetItem : api.PyTuple_GetItem)(items, i), numbers_vary);
  return has_key;
}

static bool add_argument(call *c, object *x, bool numbers_vary) {
  object *type = api.PyObject_Type(x);
  api.Py_DecRef(type); /* which `x` keeps alive */
  if (type == given.tensor_type) return add_tensor(c, x);
  if (type == given.int_type || type == given.float_type) return add_number(c, x, type == given.int_type, numbers_vary);
  if (type == given.list_type || type == given.tuple_type) return add_sequence(c, x, type == given.list_type, false);
  if (type == given.str_type) return add_text(c, x);
  if (api.PyType_IsSubtype(type, given.tensor_type)) return add_tensor(c, x);
  if (api.PyDict_GetItem(given.singleton_types, type)) return add_tagged(c, KEY_SINGLETON, (intptr_t)x);
  return type == given.device_type && api.PyObject_RichCompareBool(x, given.first_device, EQUAL) == 1 &&
         add_tagged(c, KEY_DEVICE, 0);
}

/* The fields of a kernel's `self`, of a recipe, and of a recipe's result. */
enum { KERNEL_RECIPES, KERNEL_LEARN, KERNEL_IN_PYTHON, KERNEL_SETTINGS, KERNEL_NUMBERS_VARY };
enum { RECIPE_PLAN, RECIPE_VIEWS, RECIPE_RESULTS, RECIPE_PACK };
enum { RESULT_LAYOUT, RESULT_FORM, RESULT_DESCRIPTION };

static object *field(object *tuple, int index) { return api.PyTuple_GetItem(tuple, index); }

static object *make_key(call *c, object *kernel, object *arguments, object *keywords) {
  bool numbers_vary = field(kernel, KERNEL_NUMBERS_VARY) != given.is_false;
  object *settings = OWN(c, api.PyObject_CallFunctionObjArgs(field(kernel, KERNEL_SETTINGS), (object *)NULL));
  if (!settings) return NULL;
  bool has_key = add_argument(c, settings, false) && add_sequence(c, arguments, false, numbers_vary);
  object *name, *value;
  for (ssize_t at = 0; has_key && keywords && api.PyDict_Next(keywords, &at, &name, &value);)
    has_key = add_text(c, name) && add_argument(c, value, numbers_vary);
  if (has_key) return OWN(c, api.PyBytes_FromStringAndSize((char *)c->key, c->word_count * (ssize_t)sizeof(int64_t)));
  /* Such as for a tensor of another device, whose storage has no content. Python says what is wrong, if anything is. */
  if (c->has_failed) api.PyErr_Clear();
  c->has_failed = false;
  return NULL;
}

/* Following a recipe, as Recorder and Batch would. */

static object *take_slots(call *c, int count) {
  c->slot_count += count;
  return from_integer(c, c->slot_count - count);
}

static void add_step(call *c, object *const *fields, int count) {
  object *step = make_tuple(c, fields, count);
  CHECK(c, api.PyList_Append(c->steps, step));
}

static object *read_operand(call *c, const operand *x, object *view) {
  if (x->node && get(c, x->node, names.mark) == c->mark) {
    object *slot = get(c, x->node, names.slot);
    if (view == given.none) return slot;
    object *viewed = take_slots(c, 1);
    add_step(c, (object *[]){view, viewed, slot}, 3);
    return viewed;
  }
  object *slot = take_slots(c, 1), *table = get(c, c->batch, x->node ? names.inputs : names.numbers);
  CHECK(c, api.PyDict_SetItem(table, slot, x->node ? x->node : x->value));
  if (!x->node) return slot;
  set(c, x->node, names.slot, slot);
  set(c, x->node, names.mark, c->mark);
  return view == given.none || c->has_failed ? slot : read_operand(c, x, view);
}

/* A result with no description is the new value of the first operand. */
static object *make_result(call *c, object *result, int64_t slot) {
  object *node = OWN(c, api.PyType_GenericAlloc(given.node_type, 0)), *nodes = get(c, c->batch, names.results);
  set(c, node, names.layout, field(result, RESULT_LAYOUT));
  set(c, node, names.form, field(result, RESULT_FORM));
  set(c, node, names.buffer, given.none);
  set(c, node, names.tape, c->batch);
  set(c, node, names.mark, c->mark);
  set(c, node, names.slot, from_integer(c, slot));
  CHECK(c, api.PyList_Append(nodes, node));
  if (field(result, RESULT_DESCRIPTION) != given.none) return allocate(c, field(result, RESULT_DESCRIPTION), node);
  set(c, c->operands[0].storage, names.content, node);
  return c->operands[0].value;
}

static object *follow(call *c, object *recipe) {
  c->mark = get(c, c->batch, names.mark);
  c->steps = get(c, c->batch, names.steps);
  c->slot_count = to_integer(get(c, c->batch, names.slot_count));
  object *results = field(recipe, RECIPE_RESULTS), *step[2 + MOST_OPERANDS] = {field(recipe, RECIPE_PLAN)};
  for (int i = 0; i < c->operand_count; i++)
    step[2 + i] = read_operand(c, &c->operands[i], field(field(recipe, RECIPE_VIEWS), i));
  int count = (int)api.PyTuple_Size(results);
  step[1] = take_slots(c, count);
  set(c, c->batch, names.slot_count, from_integer(c, c->slot_count));
  add_step(c, step, 2 + c->operand_count);

  object *tensors[MOST_RESULTS] = {NULL};
  for (int i = 0; i < count; i++) tensors[i] = make_result(c, field(results, i), c->slot_count - count + i);
  if (field(recipe, RECIPE_PACK) == given.none) return tensors[0];
  object *all = make_tuple(c, tensors, count);
  return INVOKE(c, field(recipe, RECIPE_PACK), all);
}

/* Gives a new reference, or NULL for a failure or for a call that it leaves to Python. */
static object *replay(object *kernel, object *arguments, object *keywords, bool *out_is_long) {
  call c;
  begin(&c);
  c.batch = get(&c, api.PyDict_GetItem(given.opened, given.zero), names.tape);
  object *key = c.batch ? make_key(&c, kernel, arguments, keywords) : NULL;
  object *recipe = key ? api.PyDict_GetItem(field(kernel, KERNEL_RECIPES), key) : given.none;
  if (!recipe) recipe = INVOKE(&c, field(kernel, KERNEL_LEARN), key, arguments, keywords ? keywords : given.none);
  if (!recipe || recipe == given.none) return finish(&c, NULL);
  api.Py_IncRef(recipe);
  object *result = follow(&c, own(&c, recipe));
  *out_is_long = !c.has_failed && api.PyList_Size(c.steps) >= to_integer(given.least_steps);
  return finish(&c, result);
}

static bool invoke(object *function) {
  object *result = api.PyObject_CallFunctionObjArgs(function, (object *)NULL);
  api.Py_DecRef(result);
  return result != NULL;
}

/* A batch counts the references to its nodes, so it runs only once the call has let go of its own. */
static object *run_kernel(object *kernel, object *arguments, object *keywords) {
  if (!invoke(given.acquire)) return NULL;
  bool is_long = false;
  object *result = api.PyDict_Size(given.opened) == 1 ? replay(kernel, arguments, keywords, &is_long) : NULL;
  if (!result && !api.PyErr_Occurred())
    result = api.PyObject_Call(field(kernel, KERNEL_IN_PYTHON), arguments, keywords);
  if (is_long && !invoke(given.flush_at_a_cut)) {
    api.Py_DecRef(result);
    result = NULL;
  }
  object *exception[3];
  api.PyErr_Fetch(&exception[0], &exception[1], &exception[2]);
  invoke(given.release);
  api.PyErr_Restore(exception[0], exception[1], exception[2]);
  return result;
}

static object *run_allocator(object *self, object *arguments, object *keywords) {
  (void)self, (void)keywords;
  call c;
  begin(&c);
  return finish(&c, allocate(&c, field(arguments, 0), field(arguments, 1)));
}

/* Takes handles from dlopen. Gives the name of a symbol that is missing, or NULL. */
TN_API const char *tn_torch_bind(void *python, void *torch);
/* Takes a dict with the entries that GIVEN lists, which must last as long as the process. */
TN_API void tn_torch_configure(object *entries);
/* A Python function of a description and a content. Of the entries it needs `from_dlpack` and `storage_of`. */
TN_API object *tn_torch_create_allocator(void);
/* A Python function of an op's arguments. */
TN_API object *tn_torch_create_kernel(object *fields);

const char *tn_torch_bind(void *python, void *torch) {
#define TN_SYMBOL(library, result, name, parameters)      \
  api.name = (result(*) parameters)dlsym(library, #name); \
  if (!api.name) return #name;
#include "fronts/torch/symbols.def"
#undef TN_SYMBOL
#define INTERN(name) names.name = api.PyUnicode_InternFromString(#name);
  NAMES(INTERN)
#undef INTERN
  return NULL;
}

void tn_torch_configure(object *entries) {
#define LOOK_UP(name) given.name = api.PyDict_GetItemString(entries, #name);
  GIVEN(LOOK_UP)
#undef LOOK_UP
}

object *tn_torch_create_allocator(void) {
  static const method allocator = {"allocate", run_allocator, TAKES_KEYWORDS, NULL};
  return api.PyCFunction_NewEx(&allocator, NULL, NULL);
}

object *tn_torch_create_kernel(object *fields) {
  static const method kernel = {"kernel", run_kernel, TAKES_KEYWORDS, NULL};
  return api.PyCFunction_NewEx(&kernel, fields, NULL);
}
