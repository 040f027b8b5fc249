#ifndef WEFT_BASE_WIRE_VERSION_H
#define WEFT_BASE_WIRE_VERSION_H

/*
 * Raise this with any change to what ranks tell each other: the ID, messages, records, the layout
 * of shared memory or plans. The ID carries it, so ranks that differ never meet.
 */
#define WEFT_WIRE_VERSION 9

#endif
