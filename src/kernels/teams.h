/*
 * Which team of a crew runs which lanes of its plans.
 *
 * Each packed plan starts a place further along the channel's lanes than the one before, so a
 * group's small calls run side by side, while each of those lanes stays with one team. In any other
 * plan a lane's place is its number.
 */
#ifndef WEFT_KERNELS_TEAMS_H
#define WEFT_KERNELS_TEAMS_H

#include "weft/types.h"

/* The places that a plan's lanes take in turn. */
struct weft_places {
    uint32_t first, count;
};

/* For a launch's plan number `index`. */
WEFT_INLINE struct weft_places weft_places_of(uint32_t index, bool packed, uint32_t packed_lanes)
{
    struct weft_places places = {packed ? index : 0, packed ? packed_lanes : UINT16_MAX};
    return places;
}

WEFT_INLINE uint32_t weft_lane_place(struct weft_places places, uint32_t lane)
{
    return (places.first + lane) % places.count;
}

/* The team's first lane from `lane` on. It may be beyond the plan's. */
WEFT_INLINE uint32_t weft_team_lane(uint32_t team, uint32_t teams, struct weft_places places,
                                    uint32_t lane)
{
    uint32_t place = weft_lane_place(places, lane);
    uint32_t ahead = (team + teams - place % teams) % teams;

    if (team >= places.count)
        return UINT16_MAX;
    return lane + (place + ahead < places.count ? ahead : places.count - place + team);
}

#endif
