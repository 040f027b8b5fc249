#include "scenario.h"

#include "format/kernel_args.h"
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_PRINTED 32

static void make_topology(struct sim_scenario *scenario)
{
    int nranks = scenario->shape.nranks;
    uint64_t *ids = sim_allocate(nranks, sizeof *ids);

    for (int rank = 0; rank < nranks; rank++) {
        scenario->hosts[rank] = scenario->shape.hosts ? scenario->shape.hosts[rank] : 0;
        /* Real ids are hashes: they use all 64 bits, and their order means nothing. */
        ids[rank] = (uint64_t)scenario->hosts[rank] * 0x9e3779b97f4a7c15u;
    }
    if (!weft_host_tree_make(ids, nranks, &scenario->topology))
        sim_out_of_memory();
    free(ids);
}

/* A link that has no other end gets a number beyond the peer's links, for the audit to find. */
static void find_ways_back(struct sim_place *places, int rank)
{
    const struct weft_neighbours *own = &places[rank].neighbours;

    for (int link = 0; link < own->count; link++) {
        const struct weft_neighbours *other = &places[own->rank[link]].neighbours;
        int back = link < own->local ? places[rank].own : other->local;

        while (back < other->count &&
               (other->rank[back] != rank || other->level[back] != own->level[link]))
            back++;
        places[rank].back[link] = (uint8_t)back;
    }
}

static void make_places(struct sim_scenario *scenario)
{
    struct sim_place *places = scenario->places;

    for (int rank = 0; rank < scenario->shape.nranks; rank++) {
        weft_host_tree_route(&scenario->topology, rank, &places[rank].route,
                             &places[rank].neighbours);
        places[rank].own = weft_position(places[rank].route.address, 0);
    }
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        find_ways_back(places, rank);
}

struct sim_scenario sim_scenario_make(struct sim_shape shape)
{
    static const sim_executor usual[] = {[WEFT_EXEC_HOST] = SIM_HOST,
                                         [WEFT_EXEC_CONCURRENT] = SIM_SPIN,
                                         [WEFT_EXEC_TIME_SLICED] = SIM_STREAM};
    struct sim_scenario scenario = {
        .shape = shape,
        .hosts = sim_allocate(shape.nranks, sizeof(int)),
        .places = sim_allocate(shape.nranks, sizeof(struct sim_place)),
        .ranks = sim_allocate(shape.nranks, sizeof(struct sim_rank)),
    };

    make_topology(&scenario);
    make_places(&scenario);
    scenario.shape.hosts = scenario.hosts;
    scenario.layout = weft_layout_make(&(struct weft_layout_params){
        .exec_mode = shape.exec_mode,
        .local_ranks = scenario.topology.most_local,
        .job_ranks = shape.nranks,
        .blocks = shape.blocks,
        .waiting_blocks = shape.waiting_blocks,
        .sharers = shape.sharers,
        .all_time_sliced = shape.all_time_sliced,
        .machine = shape.machine,
        .topology = &scenario.topology,
        .send_bytes = shape.send_bytes,
        .network = shape.over_verbs ? WEFT_LINK_CLASS_VERBS : WEFT_LINK_CLASS_TCP});
    for (int rank = 0; rank < shape.nranks; rank++) {
        scenario.ranks[rank].executor = usual[shape.exec_mode];
        scenario.ranks[rank].teams = shape.blocks * WEFT_BLOCK_TEAMS;
    }
    return scenario;
}

struct sim_scenario sim_scenario_make_even(weft_exec_mode exec_mode, int hosts, int local,
                                           int blocks)
{
    int *labels = sim_allocate((size_t)hosts * local, sizeof *labels);

    for (int rank = 0; rank < hosts * local; rank++)
        labels[rank] = rank / local;
    struct sim_scenario scenario =
        sim_scenario_make((struct sim_shape){.exec_mode = exec_mode,
                                             .nranks = hosts * local,
                                             .blocks = blocks,
                                             .sharers = 1,
                                             .hosts = labels,
                                             .over_verbs = exec_mode != WEFT_EXEC_HOST});

    free(labels);
    return scenario;
}

void sim_scenario_free(struct sim_scenario *scenario)
{
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        free(scenario->ranks[rank].calls);
    free(scenario->ranks);
    free(scenario->operations);
    free(scenario->hosts);
    free(scenario->places);
    weft_host_tree_free(&scenario->topology);
}

static void print_rank(const struct sim_rank *rank, int number, int host)
{
    static const char *const executors[] = {"host", "spin", "stream", "stream and spin by turns"};

    fprintf(stderr, "rank %d, host %d, %s, %u teams:", number, host, executors[rank->executor],
            rank->teams);
    for (size_t i = 0; i < rank->call_count && i < MOST_PRINTED; i++)
        fprintf(stderr, " %u%s", rank->calls[i].operation, rank->calls[i].ends_group ? ";" : "");
    fputc('\n', stderr);
}

static void print_operation(const struct sim_operation *operation, size_t number)
{
    static const char *const placements[] = {"apart", "in place", "in place on odd ranks"};

    fprintf(stderr, "operation %zu: collective %d (%" PRIu64 " x %s), %s, ", number,
            operation->collective, operation->count, weft_datatypes[operation->datatype].name,
            placements[operation->placement]);
    if (sim_is_message(operation))
        fprintf(stderr, "from %d to %d\n", operation->root, operation->receiver);
    else
        fprintf(stderr, "op %d, root %d\n", operation->op, operation->root);
}

void sim_scenario_print(const struct sim_scenario *scenario)
{
    static const char *const exec_modes[] = {"host", "concurrent", "sliced"};
    struct sim_shape shape = scenario->shape;

    fprintf(stderr,
            "%s mode%s, %d ranks, %d hosts over %s, %d blocks, %d sharers, first epoch %#x\n",
            exec_modes[shape.exec_mode], shape.all_time_sliced ? " with staggering" : "",
            shape.nranks, scenario->topology.hosts, shape.over_verbs ? "verbs" : "TCP",
            shape.blocks, shape.sharers, scenario->first_epoch);
    if (scenario->layout.has_tree)
        fprintf(stderr, "%u Simple lanes, of depth %u on level 1; %u slots in a pool\n",
                weft_layout_multihost_lanes(&scenario->layout, WEFT_PROTOCOL_SIMPLE),
                scenario->layout.tree_depths[1], scenario->layout.pool_slots);
    for (size_t i = 0; i < scenario->operation_count && i < MOST_PRINTED; i++)
        print_operation(&scenario->operations[i], i);
    for (int rank = 0; rank < shape.nranks && rank < MOST_PRINTED; rank++)
        print_rank(&scenario->ranks[rank], rank, scenario->hosts[rank]);
}

void sim_scenario_add(struct sim_scenario *scenario, struct sim_operation operation)
{
    struct sim_call call = {.operation = (uint32_t)scenario->operation_count};

    SIM_APPEND(scenario->operations, scenario->operation_count, operation);
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        if (!sim_is_message(&operation) || rank == operation.root || rank == operation.receiver)
            SIM_APPEND(scenario->ranks[rank].calls, scenario->ranks[rank].call_count, call);
}

void sim_scenario_send(struct sim_scenario *scenario, int sender, int receiver, uint64_t bytes)
{
    sim_scenario_add(scenario, (struct sim_operation){.collective = WEFT_SEND,
                                                      .datatype = WEFT_UINT8,
                                                      .root = sender,
                                                      .receiver = receiver,
                                                      .count = bytes});
}

void sim_scenario_end_group(struct sim_scenario *scenario, int rank)
{
    struct sim_rank *own = &scenario->ranks[rank];

    if (own->call_count)
        own->calls[own->call_count - 1].ends_group = true;
}
