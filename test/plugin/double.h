/*
 * A double of an NCCL network plugin, which aborts if its caller breaks a rule of the interface. It
 * moves messages over Unix sockets, and only while a request is tested. WEFT_TEST_DOUBLE holds
 * words of the form name=number:
 *
 *   broken=1     init fails
 *   hpcx=1       has the names of NVIDIA's plugin for verbs: one until init, and another after
 *   devices=N    so many devices (1), named double0 and on
 *   slow=N       a bit for each device that has half the speed
 *   bus=N        device D is at the PCI address 0000:(N + D):00.0
 *   kinds=N      the kinds of memory: 1 host, 2 CUDA and 4 dmabuf. "GPU" memory must be host
 *                memory, which gets a receive's bytes only when they are flushed
 *   offload=1    the device asks for offload to the GPU
 *   class=N      the traffic class that connections must be made with (-1)
 *   max=N        the largest message, from version 9 on
 *   memlock=N    the largest registration
 *   busy=N       every Nth accept, send and receive of a comm, and a first connect, is put off (3)
 *   deaf=1       connects never finish
 *   fail=N       a comm's Nth send fails
 *   corrupt=N    in a comm's Nth send, the byte at offset `at` has its top bit flipped
 *   fragile=1    closing a comm with requests in flight breaks all that its thread has made
 */
#ifndef WEFT_TEST_PLUGIN_DOUBLE_H
#define WEFT_TEST_PLUGIN_DOUBLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUIRE(rule) ((rule) ? (void)0 : double_breach(__func__, #rule))

enum { SUCCESS = 0, SYSTEM_ERROR = 2, REMOTE_ERROR = 6 };

typedef void double_logger(int level, unsigned long flags, const char *file, int line,
                           const char *format, ...);

_Noreturn void double_breach(const char *function, const char *rule);
long double_setting(const char *name, long fallback);

int double_init(double_logger *given);
int double_devices(int *count);
int double_listen(int device, void *opaque, void **listener);
int double_connect(int device, void *opaque, void **comm, void **offload);
int double_accept(void *opened, void **comm, void **offload);
int double_register(void *comm, void *base, size_t bytes, int kind, void **mr);
int double_register_dmabuf(void *comm, void *base, size_t bytes, int kind, uint64_t offset, int fd,
                           void **mr);
int double_deregister(void *opened, void *mr);
int double_post(bool sends, void *opened, void *data, size_t bytes, int tag, void *mr, void **made);
int double_flush(void *opened, int count, void **data, int *bytes, void **mrs, void **made);
int double_test(void *posted, int *is_done, int *bytes);
int double_close_send(void *comm);
int double_close_receive(void *comm);
int double_close_listener(void *listener);

#endif
