/* `weft status`. */
#ifndef WEFT_TOOL_STATUS_H
#define WEFT_TOOL_STATUS_H

int tool_status_main(int argc, char **argv);

#endif
