#include "monitor/survey/route.h"

void weft_route_write(const struct weft_route *route, struct weft_msg *message)
{
    weft_msg_start(message, WEFT_MSG_SURVEY);
    weft_msg_put(message, route->kind, 1);
    weft_msg_put(message, route->survey, 8);
    weft_msg_put(message, route->hop_count, 1);
    weft_msg_put(message, route->position, 1);
    for (size_t i = 0; i < route->hop_count; i++) {
        weft_msg_put(message, route->hops[i].fingerprint, 8);
        weft_msg_put(message, route->hops[i].from, 2);
        weft_msg_put(message, route->hops[i].to, 2);
    }
}

bool weft_route_read(struct weft_msg_reader *reader, struct weft_route *route)
{
    route->kind = (weft_survey_kind)weft_msg_get(reader, 1, WEFT_SURVEY_KINDS - 1);
    route->survey = weft_msg_get(reader, 8, UINT64_MAX);
    route->hop_count = weft_msg_get(reader, 1, WEFT_MOST_HOPS);
    reader->damaged |= route->hop_count == 0;
    route->position = weft_msg_get(reader, 1, route->hop_count - (route->kind == WEFT_SURVEY_WHO));
    for (size_t i = 0; i < route->hop_count; i++) {
        route->hops[i].fingerprint = weft_msg_get(reader, 8, UINT64_MAX);
        route->hops[i].from = (uint16_t)weft_msg_get(reader, 2, WEFT_MAX_JOB_RANKS - 1);
        route->hops[i].to = (uint16_t)weft_msg_get(reader, 2, WEFT_MAX_JOB_RANKS - 1);
    }
    return !reader->damaged;
}
