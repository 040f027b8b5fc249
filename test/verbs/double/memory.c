/* Protection domains, memory regions, and access through their keys. */
#include "double.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define GPU_PAGE_BYTES (64 << 10)

static atomic_bool fork_safe;

int ibv_fork_init(void)
{
    fork_safe = true;
    return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return fork_safe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = double_allocate(1, sizeof *pd);
    pd->context = context;
    struct adapter *adapter = double_lock(context);
    adapter->domains++;
    double_unlock(adapter);
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct adapter *adapter = double_lock(pd->context);
    for (const struct region *region = adapter->regions; region; region = region->next)
        double_require(region->verbs.pd != pd, "freeing a domain that has a region left");
    for (const struct pair *pair = adapter->pairs; pair; pair = pair->next)
        double_require(pair->verbs.pd != pd, "freeing a domain that has a queue pair left");
    adapter->domains--;
    double_unlock(adapter);
    free(pd);
    return 0;
}

enum kind { HOST, DMABUF, GPU };

static struct ibv_mr *add_region(struct ibv_pd *pd, char *bytes, size_t length, uint64_t iova,
                                 unsigned access, enum kind kind)
{
    bool mapped = kind == DMABUF;
    double_require(fork_safe, "registering memory before ibv_fork_init");
    double_require(!(access & IBV_ACCESS_REMOTE_WRITE) || access & IBV_ACCESS_LOCAL_WRITE,
                   "a region has remote write access without local write access");
    struct adapter *adapter = double_lock(pd->context);
    size_t locks = kind == HOST ? length : 0;
    if (locks > adapter->device.memlock - adapter->locked) {
        double_unlock(adapter);
        return double_refuse(ENOMEM);
    }
    adapter->locked += locks;

    /* No key is valid on another adapter, or as the other kind of key. */
    uint32_t key = double_wire_number(adapter) << 20 | (adapter->last_key += 2) % (1 << 20);
    struct region *region = double_allocate(1, sizeof *region);
    *region = (struct region){
        .verbs = {pd->context, pd, mapped ? NULL : bytes, length, .lkey = key, .rkey = key + 1},
        .next = adapter->regions,
        .bytes = bytes,
        .iova = iova,
        .access = access,
        .mapped = mapped,
        .on_gpu = kind == GPU,
    };
    adapter->regions = region;
    double_unlock(adapter);
    return &region->verbs;
}

/* A pipe reports a bad address as an error instead of a signal. */
static int probe(const char *bytes, size_t length)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    bool readable = write(ends[1], bytes, 1) == 1 && write(ends[1], bytes + length - 1, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable ? 0 : EFAULT;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    int error = length ? probe(addr, length) : EINVAL;
    if (error == EFAULT && double_gpu_admit((struct adapter *)pd->context, addr, length)) {
        double_require((iova ^ (uintptr_t)addr) % GPU_PAGE_BYTES == 0,
                       "an iova is not as far into its GPU page as the memory is");
        return add_region(pd, addr, length, iova, access, GPU);
    }
    return error ? double_refuse(error) : add_region(pd, addr, length, iova, access, HOST);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    double_require(!(access & IBV_ACCESS_OPTIONAL_RANGE),
                   "optional access flags need ibv_reg_mr_iova2");
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    if (!((struct adapter *)pd->context)->device.dmabuf)
        return double_refuse(EOPNOTSUPP);
    if (fd < 0)
        return double_refuse(EBADF);
    double_require((offset | length | iova) % getpagesize() == 0, "a dmabuf is not page-aligned");
    char *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);
    if (bytes == MAP_FAILED)
        return double_refuse(EINVAL);
    return add_region(pd, bytes, length, iova, access, DMABUF);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct adapter *adapter = double_lock(mr->context);
    struct region *region = (struct region *)mr, **link = &adapter->regions;
    while (*link != region)
        link = &(*link)->next;
    *link = region->next;
    if (region->mapped)
        munmap(region->bytes, mr->length);
    else if (!region->on_gpu)
        adapter->locked -= mr->length;
    double_unlock(adapter);
    free(region);
    return 0;
}

char *double_reach(const struct pair *pair, uint32_t key, bool remote, uint64_t address,
                   uint64_t bytes, unsigned access)
{
    const struct region *region = ((struct adapter *)pair->verbs.context)->regions;
    while (region && key != (remote ? region->verbs.rkey : region->verbs.lkey))
        region = region->next;
    if (!region || region->verbs.pd != pair->verbs.pd || (region->access & access) != access)
        return NULL;
    uint64_t at = address - region->iova;
    return at <= region->verbs.length && bytes <= region->verbs.length - at ? region->bytes + at
                                                                            : NULL;
}

bool double_copy(const struct pair *pair, const struct request *request, struct packet *packet,
                 bool to_memory)
{
    const struct adapter *adapter = (struct adapter *)pair->verbs.context;
    uint32_t skip = packet->offset, done = 0;
    for (int i = 0; i < request->nsges && done < packet->bytes; i++) {
        const struct ibv_sge *sge = &request->sges[i];
        if (skip >= sge->length) {
            skip -= sge->length;
            continue;
        }
        uint32_t left = packet->bytes - done;
        uint32_t bytes = sge->length - skip < left ? sge->length - skip : left;
        char *memory = double_reach(pair, sge->lkey, false, sge->addr + skip, bytes, 0);
        if (!memory)
            return false;
        if (to_memory)
            double_move(adapter, memory, packet->payload + done, bytes);
        else
            double_move(adapter, packet->payload + done, memory, bytes);
        done += bytes;
        skip = 0;
    }
    return true;
}
