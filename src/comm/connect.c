#include "comm/connect.h"

#include "base/bytes.h"
#include "base/config.h"
#include "bootstrap/bootstrap.h"
#include "comm/terms.h"
#include "exec/clique.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Whose probes a rank has heard. */
struct hearing {
    uint64_t bits[WEFT_MAX_RANKS / 64];
};

struct setup {
    struct weft_comm *comm;
    struct weft_bootstrap *bootstrap; /* NULL for a lone rank */
    struct weft_inbox *inbox;
    struct weft_cards cards;
    struct weft_inbox_address addresses[WEFT_MAX_RANKS];
    struct hearing hearings[WEFT_MAX_RANKS];
};

/* Swaps records that consist of 64-bit words, which travel little-endian. Ours is in its place. */
static weft_status swap(struct setup *setup, void *records, size_t record_bytes)
{
    unsigned char mine[WEFT_BOOTSTRAP_RECORD_MAX] = {0}, *all = records;
    uint64_t word = 0;

    if (!setup->bootstrap)
        return WEFT_OK;
    for (size_t at = 0; at < record_bytes; at += 8) {
        memcpy(&word, all + (size_t)setup->comm->rank * record_bytes + at, 8);
        weft_put64(mine + at, word);
    }
    WEFT_TRY(weft_bootstrap_allgather(setup->bootstrap, mine, all, record_bytes));
    for (size_t at = 0; at < record_bytes * (size_t)setup->comm->nranks; at += 8) {
        word = weft_get64(all + at);
        memcpy(all + at, &word, 8);
    }
    return WEFT_OK;
}

static weft_status barrier(struct setup *setup)
{
    return swap(setup, setup->hearings, 0);
}

static weft_status create_inbox(struct setup *setup, const struct weft_layout *layout)
{
    const struct weft_comm *comm = setup->comm;
    struct weft_inbox_shape shape = {
        .rank = comm->rank,
        .nranks = comm->nranks,
        .mailbox_bytes = layout->mailbox_bytes,
        .device = comm->device,
        .in_gpu_memory = setup->cards.of[comm->rank].shares_gpu_memory,
        .has_bells = layout->pace == WEFT_PACE_SLICED,
    };

    return weft_inbox_create(&shape, &comm->id, &setup->addresses[comm->rank], &setup->inbox);
}

static weft_status link_peer(struct setup *setup, int peer, bool through_gpu)
{
    return weft_inbox_link(setup->inbox, peer, &setup->addresses[peer],
                           weft_terms_same_process(&setup->cards, setup->comm->rank, peer),
                           through_gpu);
}

static bool both_in_gpu_memory(const struct setup *setup, int a, int b)
{
    return setup->addresses[a].gpu_bytes && setup->addresses[b].gpu_bytes;
}

static weft_status link_peers(struct setup *setup)
{
    int rank = setup->comm->rank, nranks = setup->comm->nranks;

    WEFT_TRY(swap(setup, setup->addresses, sizeof setup->addresses[0]));
    /* Each rank starts with its neighbour, so that nobody is asked by all at once. */
    for (int step = 1; step < nranks; step++) {
        int peer = (rank + step) % nranks;

        WEFT_TRY(link_peer(setup, peer, both_in_gpu_memory(setup, rank, peer)));
    }
    return WEFT_OK;
}

static weft_isa choose_isa(int rank)
{
    static const weft_isa isas[] = {[WEFT_SIMD_PORTABLE] = WEFT_ISA_PORTABLE,
                                    [WEFT_SIMD_AVX2] = WEFT_ISA_AVX2,
                                    [WEFT_SIMD_AVX512] = WEFT_ISA_AVX512};
    int64_t choice = weft_config_number(WEFT_SETTING_HOST_SIMD);
    weft_isa best = weft_isa_best();

    if (choice == WEFT_SIMD_AUTO)
        return best;
    if (isas[choice] <= best)
        return isas[choice];
    weft_log_warning(rank, "WEFT_HOST_SIMD asks for %s, which this processor lacks; using %s",
                     weft_isa_name(isas[choice]), weft_isa_name(best));
    return best;
}

static weft_status connect_host(struct setup *setup, const struct weft_layout *layout)
{
    struct weft_comm *comm = setup->comm;

    comm->host = malloc(sizeof *comm->host);
    if (!comm->host)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    weft_status status = create_inbox(setup, layout);
    *comm->host = (struct weft_host){setup->inbox, *layout, choose_isa(comm->rank),
                                     .spins = weft_terms_core_for_each(&setup->cards)};
    WEFT_TRY(status);
    WEFT_TRY(link_peers(setup));
    weft_host_reset(comm->host, (uint32_t)setup->cards.of[0].first_epoch);
    return barrier(setup);
}

/* A driver can offer peer access that loses writes, so every link is tried before it is trusted. */
static weft_status probe_links(struct setup *setup, uint64_t attempt)
{
    struct weft_comm *comm = setup->comm;
    struct hearing *hearing = &setup->hearings[comm->rank];
    uint32_t epoch = (uint32_t)setup->cards.of[0].first_epoch;
    /* New memory is not cleared, so the probe must differ from every earlier communicator's. */
    uint64_t probe = weft_get64(setup->addresses[0].handoff.bytes) + attempt;

    WEFT_TRY(weft_gpu_prepare(comm->gpu, WEFT_PREPARE_RESET, epoch, probe));
    WEFT_TRY(barrier(setup));
    WEFT_TRY(weft_gpu_prepare(comm->gpu, WEFT_PREPARE_CHECK, epoch, probe));
    *hearing = (struct hearing){0};
    for (int peer = 0; peer < comm->nranks; peer++)
        hearing->bits[peer / 64] |= (uint64_t)setup->inbox->board->heard[peer] << peer % 64;
    return swap(setup, setup->hearings, sizeof *hearing);
}

static bool link_works(const struct setup *setup, int a, int b)
{
    return a == b || (setup->hearings[a].bits[b / 64] >> b % 64 &
                      setup->hearings[b].bits[a / 64] >> a % 64 & 1);
}

static bool find_broken_link(const struct setup *setup, int *a, int *b)
{
    for (*a = 0; *a < setup->comm->nranks; ++*a)
        for (*b = *a + 1; *b < setup->comm->nranks; ++*b)
            if (!link_works(setup, *a, *b))
                return true;
    return false;
}

static weft_status link_gpus(struct setup *setup)
{
    int rank = setup->comm->rank, a = 0, b = 0;

    WEFT_TRY(link_peers(setup));
    WEFT_TRY(probe_links(setup, 1));
    if (!find_broken_link(setup, &a, &b))
        return WEFT_OK;
    for (int peer = 0; peer < setup->comm->nranks; peer++)
        if (!link_works(setup, rank, peer))
            WEFT_TRY(link_peer(setup, peer, false));
    WEFT_TRY(probe_links(setup, 2));
    if (find_broken_link(setup, &a, &b))
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "the GPUs of rank %d and rank %d cannot reach each other, even through "
                         "host memory: check the driver and the IOMMU",
                         a, b);
    return WEFT_OK;
}

static weft_status connect_gpu(struct setup *setup, const struct weft_layout *layout)
{
    struct weft_comm *comm = setup->comm;
    struct weft_gpu_terms terms = weft_terms_of_gpu(&setup->cards, comm->rank);
    bool siblings[WEFT_MAX_RANKS];

    for (int peer = 0; peer < comm->nranks; peer++)
        siblings[peer] = weft_terms_siblings(&setup->cards, comm->rank, peer);
    WEFT_TRY(weft_device_load(comm->rank, comm->device));
    weft_status status = create_inbox(setup, layout);
    if (status != WEFT_OK) {
        weft_inbox_destroy(setup->inbox);
        return status;
    }
    WEFT_TRY(weft_gpu_create(setup->inbox, layout, &terms, &comm->gpu));
    WEFT_TRY(weft_clique_join(comm->gpu, &comm->id, siblings));
    return link_gpus(setup);
}

static void announce(const struct weft_comm *comm, const struct weft_inbox *inbox)
{
    char transports[32] = "", device[96];
    size_t length = 0;

    for (weft_transport transport = 0; transport < WEFT_TRANSPORT_COUNT; transport++)
        for (int peer = 0; peer < comm->nranks; peer++)
            if (peer != comm->rank && inbox->peers[peer].transport == transport) {
                length += (size_t)snprintf(transports + length, sizeof transports - length, "%s%s",
                                           length ? ", " : "", weft_transport_names[transport]);
                break;
            }
    if (comm->gpu)
        snprintf(device, sizeof device, "GPU %d (%s, %d blocks)", comm->device->ordinal,
                 comm->device->name, comm->gpu->terms.blocks);
    else
        snprintf(device, sizeof device, "host memory (%s)", weft_isa_name(comm->host->isa));
    const char *executor = !comm->gpu ? "host" : comm->gpu->terms.streams ? "stream" : "spin";
    weft_log_info(comm->rank, "communicator of %d ranks on %s: executor %s, transports %s",
                  comm->nranks, device, executor, length ? transports : "none");
}

static weft_status connect_ranks(struct setup *setup)
{
    struct weft_comm *comm = setup->comm;
    CUstreamCaptureMode saved;

    setup->cards.count = comm->nranks;
    WEFT_TRY(weft_card_make(comm, &setup->cards.of[comm->rank]));
    WEFT_TRY(swap(setup, setup->cards.of, sizeof setup->cards.of[0]));
    WEFT_TRY(weft_terms_check(&setup->cards, comm->rank));
    struct weft_layout layout = weft_terms_layout(&setup->cards);
    if (!comm->device)
        return connect_host(setup, &layout);
    WEFT_TRY(weft_device_enter(comm->rank, comm->device, &saved));
    weft_status status = connect_gpu(setup, &layout);
    weft_device_leave(saved);
    return status;
}

weft_status weft_comm_connect(struct weft_comm *comm)
{
    struct weft_bootstrap *bootstrap = NULL;

    /* PyTorch makes one-rank communicators from an ID that it never initialised. */
    if (comm->nranks == 1)
        weft_bootstrap_retire_id(&comm->id);
    else
        WEFT_TRY(
            weft_bootstrap_join(&comm->id, comm->rank, comm->nranks, &comm->aborted, &bootstrap));
    struct setup *setup = calloc(1, sizeof *setup);
    weft_status status = setup ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    if (setup) {
        setup->comm = comm;
        setup->bootstrap = bootstrap;
        status = connect_ranks(setup);
    }
    weft_bootstrap_leave(bootstrap, status, weft_thread_error());
    if (status == WEFT_OK) {
        weft_inbox_seal(setup->inbox);
        announce(comm, setup->inbox);
        weft_comm_set_ready(comm);
    }
    free(setup);
    return status;
}
