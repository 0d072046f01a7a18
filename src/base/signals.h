/* Keeps the host's signal handlers across a call into a driver.
 *
 * The LLVM inside PoCL takes over fifteen signals when it starts or first compiles. Its handlers swallow SIGUSR1, and
 * reset themselves on a fault, which kills a host such as Julia whose collector stops threads by faulting them. */
#ifndef TN_BASE_SIGNALS_H
#define TN_BASE_SIGNALS_H

/* A pair goes around the call, and pairs may overlap on any threads. Signals that the host had left at their defaults
 * stay with the driver, which may need them. */
void tn_signals_save(void);
void tn_signals_restore(void);

#endif
