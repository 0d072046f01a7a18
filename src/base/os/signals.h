/* Keeps a driver and the host's signal actions from harming each other. Thread-safe.
 *
 * The LLVM inside PoCL takes over fifteen signals when it starts or first compiles. Its handlers swallow SIGUSR1, and
 * reset themselves on a fault, which kills a host such as Julia whose collector stops threads by faulting them. */
#ifndef TN_BASE_OS_SIGNALS_H
#define TN_BASE_OS_SIGNALS_H

#include <stdbool.h>

/* A pair goes around the call, and pairs may overlap on any threads. Signals that the host had left at their defaults
 * stay with the driver, which may need them. */
void tn_signals_save(void);
void tn_signals_restore(void);

/* PoCL waits for a linker when it builds a kernel or first runs one, and aborts if that child leaves no status. None
 * does in a host that ignores SIGCHLD, as Erlang's VM does. In such a host the first of these returns true, and
 * children can be waited for until a call of the second, on any thread. */
bool tn_signals_keep_children(void);
void tn_signals_release_children(void);

#endif
