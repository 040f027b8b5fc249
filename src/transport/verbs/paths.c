#include "transport/verbs/paths.h"

#include "base/sizes.h"

struct choice {
    const struct weft_verbs_hello *ends[2];
    uint32_t own[2];     /* a bit for each port that a rank stripes over by default */
    uint32_t suspect[2]; /* a bit for each port at an end of a path that has failed */
    bool avoids_failed, keeps_rails;
    struct weft_verbs_path *paths;
    int count;
};

static const struct weft_verbs_port *port_of(const struct choice *choice, int end, int place)
{
    return &choice->ends[end]->ports[place];
}

static bool has_failed(const struct choice *choice, int low, int high)
{
    return port_of(choice, 0, low)->is_up && port_of(choice, 1, high)->is_up &&
           ((choice->ends[0]->failed[low] >> high | choice->ends[1]->failed[high] >> low) & 1);
}

static bool can_meet(const struct choice *choice, int low, int high)
{
    const struct weft_verbs_port *one = port_of(choice, 0, low), *other = port_of(choice, 1, high);

    return one->is_up && other->is_up &&
           weft_gid_is_ipv4(&one->address.gid) == weft_gid_is_ipv4(&other->address.gid) &&
           (one->plane == other->plane || one->plane == WEFT_VERBS_NO_PLANE ||
            other->plane == WEFT_VERBS_NO_PLANE) &&
           !(choice->avoids_failed && has_failed(choice, low, high));
}

static int own_ports_before(const struct choice *choice, int end, int place)
{
    return __builtin_popcount(choice->own[end] & ((UINT32_C(1) << place) - 1));
}

/* How likely two ports are to be on one switch, from 0 to 15. */
static int affinity(const struct choice *choice, int low, int high)
{
    const struct weft_verbs_port *one = port_of(choice, 0, low), *other = port_of(choice, 1, high);

    return 8 * weft_gid_same_subnet(&one->address.gid, &other->address.gid) +
           4 * (one->rail == other->rail) + 2 * (one->index == other->index) +
           (own_ports_before(choice, 0, low) == own_ports_before(choice, 1, high));
}

/* The ports that may still get a path. */
struct matching {
    uint32_t open[2], used[2];
    bool within_rails;
};

static bool may_pair(const struct choice *choice, const struct matching *matching, int low,
                     int high)
{
    return (matching->open[0] >> low & matching->open[1] >> high & 1) &&
           !(matching->used[0] >> low & matching->used[1] >> high & 1) &&
           can_meet(choice, low, high) &&
           (!matching->within_rails ||
            port_of(choice, 0, low)->rail == port_of(choice, 1, high)->rail);
}

static bool find_best(const struct choice *choice, const struct matching *matching,
                      int (*score)(const struct choice *choice, int low, int high),
                      uint8_t ports[2])
{
    int best = -1;

    for (int low = 0; low < choice->ends[0]->count; low++)
        for (int high = 0; high < choice->ends[1]->count; high++)
            if (may_pair(choice, matching, low, high) && score(choice, low, high) > best) {
                best = score(choice, low, high);
                ports[0] = (uint8_t)low;
                ports[1] = (uint8_t)high;
            }
    return best >= 0;
}

/* Pairs ports into copies of `path`; returns how many. A fast port may get several slow ones. */
static int match(struct choice *choice, struct matching matching, struct weft_verbs_path path)
{
    unsigned left[2][WEFT_VERBS_PORTS_MAX] = {0};
    int before = choice->count;

    for (int end = 0; end < 2; end++)
        for (int place = 0; place < choice->ends[end]->count; place++)
            left[end][place] = (unsigned)weft_max(port_of(choice, end, place)->rate, 1);
    while (choice->count < before + WEFT_VERBS_OWN_MAX &&
           find_best(choice, &matching, affinity, path.ports)) {
        path.rate = (unsigned)weft_min(left[0][path.ports[0]], left[1][path.ports[1]]);
        for (int end = 0; end < 2; end++) {
            matching.used[end] |= UINT32_C(1) << path.ports[end];
            if ((left[end][path.ports[end]] -= path.rate) == 0)
                matching.open[end] &= ~(UINT32_C(1) << path.ports[end]);
        }
        choice->paths[choice->count++] = path;
    }
    return choice->count - before;
}

/* Each rank receives at its own ports, from the sender's ports on the same rails. */
static void follow_rails(struct choice *choice)
{
    int to_lower = match(choice, (struct matching){{choice->own[0], UINT32_MAX}, {0}, true},
                         (struct weft_verbs_path){.carries_to[0] = true});
    int to_higher = match(choice, (struct matching){{UINT32_MAX, choice->own[1]}, {0}, true},
                          (struct weft_verbs_path){.carries_to[1] = true});

    for (int i = 0; i < choice->count && (!to_lower || !to_higher); i++)
        choice->paths[i].carries_to[0] = choice->paths[i].carries_to[1] = true;
}

/*
 * Scores two ports as a failover path. Both ends of a failed path are avoided if possible. Hosts
 * may number their rails differently, so a shared InfiniBand subnet counts for more.
 */
static int merit_as_spare(const struct choice *choice, int low, int high)
{
    const struct weft_verbs_port *one = port_of(choice, 0, low), *other = port_of(choice, 1, high);
    bool is_wary = choice->keeps_rails || choice->suspect[0];
    int trusted = !(choice->suspect[0] >> low & 1) + !(choice->suspect[1] >> high & 1);
    int nearness = 2 * WEFT_PCI_ANYWHERE - (int)one->distance - (int)other->distance;
    bool is_fast = 2 * weft_min(one->rate, other->rate) >= weft_max(one->rate, other->rate);
    bool shares_subnet = choice->ends[0]->fabric == WEFT_VERBS_INFINIBAND &&
                         weft_gid_same_subnet(&one->address.gid, &other->address.gid);

    return shares_subnet << 14 | trusted << 12 | (is_wary && one->rail == other->rail) << 11 |
           is_fast << 10 | (one->is_own + other->is_own) << 8 | nearness << 4 |
           affinity(choice, low, high);
}

static void choose(struct choice *choice)
{
    struct weft_verbs_path both_ways = {.carries_to = {true, true}, .rate = 1};

    match(choice, (struct matching){{choice->own[0], choice->own[1]}, {0}, choice->keeps_rails},
          both_ways);
    if (choice->count == 0 && (choice->keeps_rails || choice->suspect[0]))
        follow_rails(choice);
    if (choice->count == 0 &&
        find_best(choice, &(struct matching){.open = {UINT32_MAX, UINT32_MAX}}, merit_as_spare,
                  both_ways.ports))
        choice->paths[choice->count++] = both_ways;
}

int weft_verbs_choose_paths(const struct weft_verbs_hello *lower,
                            const struct weft_verbs_hello *higher,
                            struct weft_verbs_path paths[WEFT_VERBS_PATHS_MAX])
{
    struct choice choice = {.ends = {lower, higher},
                            .avoids_failed = true,
                            .keeps_rails = lower->keeps_rails || higher->keeps_rails,
                            .paths = paths};

    for (int low = 0; low < lower->count; low++)
        for (int high = 0; high < higher->count; high++) {
            choice.own[0] |= (uint32_t)lower->ports[low].is_own << low;
            choice.own[1] |= (uint32_t)higher->ports[high].is_own << high;
            choice.suspect[0] |= (uint32_t)has_failed(&choice, low, high) << low;
            choice.suspect[1] |= (uint32_t)has_failed(&choice, low, high) << high;
        }
    choose(&choice);
    if (choice.count == 0) {
        choice.avoids_failed = false;
        choice.suspect[0] = choice.suspect[1] = 0;
        choose(&choice);
    }
    return choice.count;
}
