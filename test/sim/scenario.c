#include "scenario.h"

#include "kernels/launch.h"
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MOST_PRINTED 32

struct sim_scenario sim_scenario_make(struct sim_shape shape)
{
    static const sim_executor usual[] = {[WEFT_PACE_HOST] = SIM_HOST,
                                         [WEFT_PACE_CONCURRENT] = SIM_SPIN,
                                         [WEFT_PACE_SLICED] = SIM_STREAM};
    struct sim_scenario scenario = {
        .shape = shape,
        .layout = weft_layout_make(shape.pace, shape.nranks, shape.blocks, shape.sharers),
        .ranks = sim_allocate(shape.nranks, sizeof(struct sim_rank)),
    };

    for (int rank = 0; rank < shape.nranks; rank++) {
        scenario.ranks[rank].executor = usual[shape.pace];
        scenario.ranks[rank].teams = shape.blocks * WEFT_BLOCK_TEAMS;
    }
    return scenario;
}

void sim_scenario_free(struct sim_scenario *scenario)
{
    for (int rank = 0; rank < scenario->shape.nranks; rank++)
        free(scenario->ranks[rank].calls);
    free(scenario->ranks);
    free(scenario->operations);
}

static void print_rank(const struct sim_rank *rank, int number)
{
    static const char *const executors[] = {"host", "spin", "stream", "stream and spin by turns"};

    fprintf(stderr, "rank %d, %s, %u teams:", number, executors[rank->executor], rank->teams);
    for (size_t i = 0; i < rank->call_count && i < MOST_PRINTED; i++)
        fprintf(stderr, " %u%s", rank->calls[i].operation, rank->calls[i].ends_group ? ";" : "");
    fputc('\n', stderr);
}

static void print_operation(const struct sim_operation *operation, size_t number)
{
    static const char *const placements[] = {"apart", "in place", "in place on odd ranks"};

    fprintf(stderr, "operation %zu: %s(%" PRIu64 " x %s), %s, ", number,
            weft_collective_name(operation->collective), operation->count,
            weft_datatypes[operation->datatype].name, placements[operation->placement]);
    if (sim_is_message(operation))
        fprintf(stderr, "from %d to %d\n", operation->root, operation->receiver);
    else
        fprintf(stderr, "op %d, root %d\n", operation->op, operation->root);
}

void sim_scenario_print(const struct sim_scenario *scenario)
{
    static const char *const paces[] = {"host", "concurrent", "sliced"};
    struct sim_shape shape = scenario->shape;

    fprintf(stderr, "%s pace, %d ranks, %d blocks, %d sharers, first epoch %#x\n",
            paces[shape.pace], shape.nranks, shape.blocks, shape.sharers, scenario->first_epoch);
    for (size_t i = 0; i < scenario->operation_count && i < MOST_PRINTED; i++)
        print_operation(&scenario->operations[i], i);
    for (int rank = 0; rank < shape.nranks && rank < MOST_PRINTED; rank++)
        print_rank(&scenario->ranks[rank], rank);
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
