/*
 * The tree that collectives follow on several hosts, and the path of each slice through it.
 *
 * On level 0 each host's ranks are a group. On level 1 up to 31 hosts are a group, on level 2 up to
 * 31 of those groups, and so on up to a single group. A rank's address is its position in its group
 * on each level. The order of a sum is fixed by this tree alone.
 *
 * In each group one member is a slice's owner: it reduces the slice on the way up, and distributes
 * it on the way down. Above level 0 the owner has the same position in every group, so only the
 * positions that all groups have can be owners. On level 0 each slice has a rail number. Each host
 * divides the rails evenly among its ranks, so hosts of any size use all of their network adapters.
 *
 * A slice of a rooted collective is "forwarded" if its owner is not on the root's host. The root
 * then sends it once, and the owner sends it to the other hosts; a Reduce does the reverse.
 */
#ifndef WEFT_FORMAT_HOST_TREE_H
#define WEFT_FORMAT_HOST_TREE_H

#include "format/plan.h"

/* The most members of a group above level 0. All but the top group have at least half that. */
#define WEFT_MAX_MEMBERS 31

/* The most links that a rank has above level 0, counting those from the rank to itself. */
#define WEFT_MAX_TREE_LINKS 128
#define WEFT_MAX_LINKS (WEFT_MAX_LOCAL_RANKS + WEFT_MAX_TREE_LINKS)

/* A rank's group on one level. */
struct weft_level {
    uint32_t ranks;       /* in all of the group's hosts together */
    uint8_t first_member; /* index in weft_tree_route.members, which omits level 0 */
    uint8_t members;      /* 0 if no slice's path takes this rank so far up */
    uint8_t owners;       /* how many positions can own a slice; on level 0, on our own host */
};

/*
 * A member of our group above level 0: a host, or a group of hosts. We exchange slices with one
 * host in it, and there with the ranks that own the same rails as we do.
 */
struct weft_member {
    uint32_t ranks;    /* in all of the member's hosts together */
    int16_t link_base; /* the link to a rail's owner on that host is this plus its position */
    uint16_t owners;   /* owners on that host; 0 for our own host, whose one link loops back */
};

/* The tree as one rank sees it. Links 0 to level[0].members - 1 lead to the ranks of its host. */
struct weft_tree_route {
    const uint64_t *addresses; /* by rank: one byte of position for each level, level 0 lowest */
    const uint64_t *roots;     /* each rank's packed address, sorted by host and then position */
    const struct weft_member *members;
    uint64_t address; /* this rank's own */
    uint16_t nranks, rails;
    uint8_t levels;      /* 1 on one host */
    uint8_t most_owners; /* the most rail owners on any host; it divides `rails` */
    struct weft_level level[WEFT_MAX_LEVELS];
};

/* One slice: where it lies in the buffers, and which ranks own it. */
struct weft_slice_route {
    uint64_t path; /* its owner's position on each level, laid out like an address */
    uint64_t root; /* the address of the rank that it comes from or goes to, if there is one */
    uint64_t input_at, output_at; /* byte offsets in the call's buffers */
    uint32_t bytes;               /* 0 if the lane has no slice in that chunk */
    uint32_t rail;
    uint32_t path_index; /* rises from slice to slice, and picks the owners in rotation */
};

WEFT_INLINE int weft_position(uint64_t address, int level)
{
    return (uint8_t)(address >> 8 * level);
}

/* Whether the ranks at addresses `a` and `b` are in the subtree of one group of this level. */
WEFT_INLINE bool weft_same_group(uint64_t a, uint64_t b, int level)
{
    return (a ^ b) >> 8 * (level + 1) == 0;
}

/* Whether the rank at `address` has the owner's position on every level from 0 to `level`. */
WEFT_INLINE bool weft_on_path(uint64_t address, uint64_t path, int level)
{
    return (address ^ path) << (64 - 8 * (level + 1)) == 0;
}

/*
 * Packs what routing a slice needs to know of its root, so that a kernel needs only one load. From
 * the lowest bit: 40 bits of address, 8 for the number of owners on its host, and 16 of rank.
 */
WEFT_INLINE uint64_t weft_root_make(uint64_t address, uint32_t host_owners, uint32_t rank)
{
    return address | (uint64_t)(host_owners | rank << 8) << 8 * WEFT_MAX_LEVELS;
}

WEFT_INLINE uint64_t weft_root_address(uint64_t root)
{
    return root % ((uint64_t)1 << 8 * WEFT_MAX_LEVELS);
}

WEFT_INLINE uint32_t weft_root_host_owners(uint64_t root)
{
    return (uint32_t)weft_position(root, WEFT_MAX_LEVELS);
}

WEFT_INLINE uint32_t weft_root_rank(uint64_t root)
{
    return (uint32_t)(root >> 8 * (WEFT_MAX_LEVELS + 1));
}

/* The position that owns `rail` on a host. The usual case avoids a division, slow on a GPU. */
WEFT_INLINE uint32_t weft_rail_owner(uint32_t rails, uint32_t owners, uint32_t rail)
{
    return owners == rails ? rail : rail * owners / rails;
}

/* The lowest rail that `position` owns. Returns `rails` for the position after the last owner. */
WEFT_INLINE uint32_t weft_first_rail(uint32_t rails, uint32_t owners, uint32_t position)
{
    return (position * rails + owners - 1) / owners;
}

/* The link on which we exchange slices of `rail` with a member of our group on `level`. */
WEFT_INLINE int weft_member_link(const struct weft_tree_route *route, int level, int member,
                                 uint32_t rail)
{
    if (level == 0)
        return member;
    struct weft_member entry = route->members[route->level[level].first_member + member];

    if (entry.owners <= 1)
        return entry.link_base;
    return entry.link_base + (int)weft_rail_owner(route->rails, entry.owners, rail);
}

/* How many ranks' inputs have been reduced into the slices that a member sends up the tree. */
WEFT_INLINE uint32_t weft_member_ranks(const struct weft_tree_route *route, int level, int member)
{
    return level ? route->members[route->level[level].first_member + member].ranks : 1;
}

/*
 * How many members of a group of hosts take turns to own one root's slices. Owning them at the
 * root's own position takes the fewest hops, but the root must then send each slice to every
 * member. So forwarded slices rotate over all the other positions.
 */
WEFT_INLINE uint32_t weft_path_choices(uint32_t owners, uint32_t root_position, bool forwarded)
{
    if (root_position >= owners)
        return owners;
    return forwarded && owners > 2 ? owners - 1 : 1;
}

/* The rail of a slice, which is number `index` in its block. */
WEFT_INLINE uint32_t weft_slice_route_rail(const struct weft_tree_route *route,
                                           const struct weft_multihost *multihost, uint64_t root,
                                           uint32_t index, uint32_t path_index)
{
    uint32_t rails = route->rails, owners = weft_root_host_owners(root);
    uint32_t position = (uint32_t)weft_position(root, 0);

    if (multihost->rotates_rails || position >= owners) {
        /* Rails are taken in an order that gives consecutive slices different owners. */
        path_index %= rails;
        if (rails == route->most_owners)
            return path_index;
        return path_index % route->most_owners * (rails / route->most_owners) +
               path_index / route->most_owners;
    }
    if (owners == rails)
        return position;
    uint32_t first = weft_first_rail(rails, owners, position);

    return first + index % (weft_first_rail(rails, owners, position + 1) - first);
}

/* The position of a slice's owner on a level above 0. */
WEFT_INLINE uint32_t weft_slice_route_position(const struct weft_tree_route *route,
                                               const struct weft_multihost *multihost,
                                               const struct weft_slice_route *slice_route,
                                               int level)
{
    uint32_t owners = route->level[level].owners;
    uint32_t root = multihost->reduces && multihost->to_all
                        ? owners
                        : (uint32_t)weft_position(slice_route->root, level);
    bool forwarded = weft_position(slice_route->root, 0) >= multihost->forwarded_from &&
                     (level == 1 || !multihost->in_blocks);
    uint32_t choices = weft_path_choices(owners, root, forwarded);

    if (level >= multihost->all_from || multihost->chained)
        return (uint32_t)weft_position(route->address, level);
    if (choices == 1)
        return root;
    uint32_t path_index = slice_route->path_index % multihost->period[level - 1];
    uint32_t position = (path_index + path_index / multihost->cycle[level - 1]) % choices;

    position += root < owners ? root + 1 : 0;
    return position < owners ? position : position - owners;
}

/*
 * The slice that `lane` handles in `chunk`. Each lane takes a run of consecutive slices, so that
 * its owners rotate from chunk to chunk. Lanes start at different offsets in their runs, so that
 * they do not all need the same owner at once.
 */
WEFT_INLINE struct weft_slice_route weft_slice_route_of(const struct weft_tree_route *route,
                                                        const struct weft_plan *plan, uint32_t lane,
                                                        uint32_t chunk)
{
    const struct weft_multihost *multihost = &plan->multihost;
    uint32_t slice = lane * plan->chunks + (chunk + lane * multihost->lane_skew) % plan->chunks;
    uint32_t index = slice;
    uint64_t root = multihost->root, block_at = 0;
    struct weft_slice_route slice_route;

    slice_route.path_index = slice;
    if (multihost->in_blocks) {
        root = route->roots[slice % route->nranks];
        block_at = weft_root_rank(root) * plan->part_bytes;
        index = slice / route->nranks;
        slice_route.path_index = index + slice % route->nranks;
    }
    if (multihost->forward_stride) {
        /*
         * weft_slice_route_position() counts a forwarded slice's owner from its root's host. This
         * index cancels that host's position, and skips the blocks that are not forwarded, so that
         * consecutive forwarded slices are owned by consecutive hosts.
         */
        uint32_t choices = route->level[1].owners - 1u;

        slice_route.path_index =
            index % choices * multihost->forward_stride + slice % route->nranks +
            (uint32_t)weft_position(root, 1) * (choices - 1) * (multihost->forwarded_from + 1u);
    }
    uint64_t at = (uint64_t)index * plan->slice_bytes;

    slice_route.root = weft_root_address(root);
    slice_route.bytes = (uint32_t)weft_span(at, plan->slice_bytes, plan->part_bytes);
    slice_route.input_at = at + (multihost->reduces ? block_at : 0);
    slice_route.output_at = at + (multihost->reduces ? 0 : block_at);
    slice_route.rail = weft_slice_route_rail(route, multihost, root, index, slice_route.path_index);
    slice_route.path = weft_rail_owner(route->rails, route->level[0].owners, slice_route.rail);
    for (int level = 1; level < route->levels; level++)
        slice_route.path |=
            (uint64_t)weft_slice_route_position(route, multihost, &slice_route, level) << 8 * level;
    return slice_route;
}

#endif
