#include "plan/topology.h"

#include "base/sizes.h"

#include <stdlib.h>

/* Above level 0, the members of a level are the groups of the level below, cut evenly. */
static int first_member(const struct weft_topology *topology, int level, int group)
{
    return (int)((int64_t)group * topology->groups[level - 1] / topology->groups[level]);
}

static int group_of(const struct weft_topology *topology, int level, int member)
{
    return (int)((((int64_t)member + 1) * topology->groups[level] - 1) /
                 topology->groups[level - 1]);
}

/* Where a group's ranks start in topology->ranks. */
static int first_rank(const struct weft_topology *topology, int level, int group)
{
    for (; level > 0; level--)
        group = first_member(topology, level, group);
    return topology->host_start[group];
}

static int ranks_beneath(const struct weft_topology *topology, int level, int group)
{
    return first_rank(topology, level, group + 1) - first_rank(topology, level, group);
}

/* The rank beneath a group that has the positions of `address` on this level and below. */
static int rank_at(const struct weft_topology *topology, int level, int group, uint64_t address)
{
    for (; level > 0; level--)
        group = first_member(topology, level, group) + weft_position(address, level);
    return topology->ranks[topology->host_start[group] + weft_position(address, 0)];
}

static int compare_by_host(const void *a, const void *b, void *host_ids)
{
    int first = *(const int *)a, second = *(const int *)b;
    const uint64_t *ids = host_ids;

    if (ids[first] != ids[second])
        return ids[first] < ids[second] ? -1 : 1;
    return first - second;
}

static void number_hosts(const uint64_t *host_ids, struct weft_topology *topology)
{
    int *sorted = topology->ranks, *host_of = topology->host_of;

    for (int rank = 0; rank < topology->nranks; rank++)
        sorted[rank] = rank;
    qsort_r(sorted, (size_t)topology->nranks, sizeof *sorted, compare_by_host, (void *)host_ids);
    /* First each rank notes its host's lowest rank, and then takes that one's number. */
    for (int i = 0; i < topology->nranks; i++) {
        bool follows = i > 0 && host_ids[sorted[i]] == host_ids[sorted[i - 1]];

        host_of[sorted[i]] = follows ? host_of[sorted[i - 1]] : sorted[i];
    }
    for (int rank = 0; rank < topology->nranks; rank++)
        host_of[rank] = host_of[rank] == rank ? topology->hosts++ : host_of[host_of[rank]];
}

/* Also leaves each rank's position on its host in its address. */
static void list_ranks(struct weft_topology *topology)
{
    int *start = topology->host_start;

    for (int rank = 0; rank < topology->nranks; rank++)
        topology->addresses[rank] = (uint64_t)start[topology->host_of[rank] + 1]++;
    topology->owners[0] = topology->nranks;
    for (int host = 0; host < topology->hosts; host++) {
        topology->owners[0] = (int)weft_min(topology->owners[0], start[host + 1]);
        topology->most_local = (int)weft_max(topology->most_local, start[host + 1]);
        start[host + 1] += start[host];
    }
    for (int rank = 0; rank < topology->nranks; rank++)
        topology->ranks[start[topology->host_of[rank]] + (int)topology->addresses[rank]] = rank;
}

/*
 * Beneath the top, groups of one size are better than the fewest: every member is then an owner, so
 * no root needs a detour. The squarer the cut, the fewer links a rank has, and a root has to feed.
 */
static int group_count(int members)
{
    int best = (int)weft_divide_up((uint64_t)members, WEFT_RADIX);

    if (members <= WEFT_RADIX || best > WEFT_RADIX)
        return best;
    for (int groups = best; groups * groups <= members; groups++)
        best = members % groups == 0 ? groups : best;
    return best;
}

static void add_levels(struct weft_topology *topology)
{
    topology->groups[0] = topology->hosts;
    for (topology->levels = 1; topology->groups[topology->levels - 1] > 1; topology->levels++) {
        int level = topology->levels, members = topology->groups[level - 1];

        topology->groups[level] = group_count(members);
        topology->owners[level] = members / topology->groups[level];
    }
    for (int rank = 0; rank < topology->nranks; rank++)
        for (int level = 1, member = topology->host_of[rank]; level < topology->levels; level++) {
            int group = group_of(topology, level, member);

            topology->addresses[rank] |= (uint64_t)(member - first_member(topology, level, group))
                                         << 8 * level;
            member = group;
        }
}

bool weft_topology_make(const uint64_t *host_ids, int nranks, struct weft_topology *topology)
{
    size_t count = (size_t)nranks;

    *topology = (struct weft_topology){.nranks = nranks};
    topology->addresses = calloc(count + 1, sizeof(uint64_t) + 3 * sizeof(int));
    if (!topology->addresses)
        return false;
    topology->host_of = (int *)(topology->addresses + count);
    topology->ranks = topology->host_of + count;
    topology->host_start = topology->ranks + count;
    number_hosts(host_ids, topology);
    list_ranks(topology);
    add_levels(topology);
    return true;
}

void weft_topology_free(struct weft_topology *topology)
{
    free(topology->addresses);
}

static void add_neighbour(struct weft_neighbours *neighbours, int rank, int beneath)
{
    neighbours->rank[neighbours->count] = rank;
    neighbours->beneath[neighbours->count++] = (uint32_t)beneath;
}

void weft_topology_route(const struct weft_topology *topology, int rank, struct weft_route *route,
                         struct weft_neighbours *neighbours)
{
    uint64_t address = topology->addresses[rank];
    int group = topology->host_of[rank];
    bool reached = true;

    *route = (struct weft_route){.addresses = topology->addresses,
                                 .address = address,
                                 .nranks = (uint32_t)topology->nranks,
                                 .levels = (uint32_t)topology->levels};
    *neighbours = (struct weft_neighbours){.local = ranks_beneath(topology, 0, group)};
    for (int level = 0; level < topology->levels; level++) {
        int first_link = neighbours->count;

        if (level == 0) {
            for (int i = 0; i < neighbours->local; i++)
                add_neighbour(neighbours, topology->ranks[topology->host_start[group] + i], 1);
        } else {
            group = group_of(topology, level, group);
            for (int member = first_member(topology, level, group);
                 reached && member < first_member(topology, level, group + 1); member++)
                add_neighbour(neighbours, rank_at(topology, level - 1, member, address),
                              ranks_beneath(topology, level - 1, member));
        }
        route->level[level] = (struct weft_level){
            .ranks = (uint32_t)ranks_beneath(topology, level, group),
            .first_link = (uint8_t)first_link,
            .members = (uint8_t)(neighbours->count - first_link),
            .owners = (uint8_t)topology->owners[level],
        };
        reached &= weft_position(address, level) < topology->owners[level];
    }
}
