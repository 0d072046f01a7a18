/* Circular lists whose links lie inside their members. */
#ifndef TN_BASE_LIST_H
#define TN_BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* A list's head is a link too. One that is in no list points at itself. */
typedef struct tn_link {
  struct tn_link *previous, *next;
} tn_link;

#define TN_MEMBER_OF(link, type, field) ((type *)((char *)(link)-offsetof(type, field)))

static inline void tn_link_init(tn_link *link) { link->previous = link->next = link; }
static inline bool tn_link_is_alone(const tn_link *link) { return link->next == link; }

static inline void tn_link_remove(tn_link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  tn_link_init(link);
}

/* Both take the link out of whatever list it was in. */
static inline void tn_list_append(tn_link *list, tn_link *link) {
  tn_link_remove(link);
  *link = (tn_link){list->previous, list};
  link->previous->next = list->previous = link;
}

static inline void tn_list_prepend(tn_link *list, tn_link *link) {
  tn_link_remove(link);
  tn_list_append(list->next, link);
}

#endif
