#include "coll_config.h"

#include <strings.h>

#define POLICIES (NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO)
#define SEPARATORS " \t\r\n,+^" /* spaces, and the signs for "or", "and" and "not" */

/* NCCL accepts any prefix of an algorithm's name, and each name begins with one of `starts`. */
static bool names_algorithms(const char *word, size_t length)
{
    static const char *const starts[] = {"RING_", "TREE_",     "PAT_", "COLLNET_",
                                         "NVLS_", "NVLSTREE_", "SYMK_"};

    for (size_t i = 0; i < sizeof starts / sizeof starts[0]; i++) {
        size_t known = strlen(starts[i]);

        if (strncasecmp(word, starts[i], length < known ? length : known) == 0)
            return true;
    }
    return false;
}

/*
 * Weft has none of NCCL's algorithms, and its results never depend on which of its own runs. So it
 * takes any selection for a hint, and refuses only a forced one that NCCL could not know either.
 */
static weft_status check_selection(const char *function, const char *selection)
{
    for (const char *at = selection; *(at += strspn(at, SEPARATORS));) {
        size_t length = strcspn(at, SEPARATORS);

        if (!names_algorithms(at, length))
            return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                             "%sConfig: \"%.*s\" in algSelection is not an algorithm; correct it, "
                             "or set forceAlgSelection to 0",
                             function, (int)length, at);
        at += length;
    }
    return WEFT_OK;
}

weft_status weft_nccl_coll_config(const char *function, const ncclCollConfig_t *given,
                                  struct weft_call *call)
{
    struct weft_nccl_coll_config config = WEFT_NCCL_COLL_CONFIG_INITIALIZER;

    if (!weft_nccl_take(&config, given))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%sConfig: config is not initialised: start from "
                         "NCCL_COLLCONFIG_INITIALIZER",
                         function);
    if (config.forceAlgSelection != 0 && config.forceAlgSelection != 1)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%sConfig: forceAlgSelection is %d, but must be 0 or 1", function,
                         config.forceAlgSelection);
    if (config.CTAPolicy != WEFT_NCCL_UNSET && (config.CTAPolicy & ~POLICIES))
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "%sConfig: CTAPolicy is %d, but must be made of NCCL_CTA_POLICY_ flags",
                         function, config.CTAPolicy);
    if (config.algSelection && config.forceAlgSelection)
        WEFT_TRY(check_selection(function, config.algSelection));

    /* As in NCCL, a bound that makes no sense is dropped, and the upper one wins a conflict. */
    call->max_blocks = config.maxCTAs > 0 ? config.maxCTAs : 0;
    if (config.minCTAs > 0 && (!call->max_blocks || config.minCTAs <= call->max_blocks))
        call->min_blocks = config.minCTAs;
    call->launched = config.launchCompletionEvent;
    call->tag = config.userProfilerTag;
    return WEFT_OK;
}
