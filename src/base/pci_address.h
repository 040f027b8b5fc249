/* A PCI address, such as 0000:1b:00.0, as a number that is never 0. */
#ifndef WEFT_BASE_PCI_ADDRESS_H
#define WEFT_BASE_PCI_ADDRESS_H

#include <stdint.h>

#define WEFT_PCI_ADDRESS_MASK (((uint64_t)1 << 49) - 1)
#define WEFT_PCI_ADDRESS_BYTES 20

static inline uint64_t weft_pci_address(uint64_t domain, uint64_t bus, uint64_t device,
                                        uint64_t function)
{
    return (uint64_t)1 << 48 | domain << 16 | bus << 8 | device << 3 | function;
}

/* Parses an address in either case, with a domain of any width or none. 0 if it is malformed. */
uint64_t weft_pci_address_parse(const char *text);

/* Writes an address as sysfs does. Returns `text`. */
char *weft_pci_address_text(uint64_t address, char text[WEFT_PCI_ADDRESS_BYTES]);

#endif
