#include "base/pci_address.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads a number up to `most` that is followed by `end`, and moves past both. */
static bool take_hex(const char **text, char end, uint64_t most, uint64_t *value)
{
    size_t digits = strspn(*text, "0123456789abcdefABCDEF");

    *value = strtoull(*text, NULL, 16);
    if (digits == 0 || (*text)[digits] != end || *value > most)
        return false;
    *text += digits + 1;
    return true;
}

uint64_t weft_pci_address_parse(const char *text)
{
    uint64_t domain = 0, bus = 0, device = 0, function = 0;
    bool has_domain = strchr(text, ':') != strrchr(text, ':');

    if ((has_domain && !take_hex(&text, ':', UINT32_MAX, &domain)) ||
        !take_hex(&text, ':', 255, &bus) || !take_hex(&text, '.', 31, &device) ||
        !take_hex(&text, '\0', 7, &function))
        return 0;
    return weft_pci_address(domain, bus, device, function);
}

char *weft_pci_address_text(uint64_t address, char text[WEFT_PCI_ADDRESS_BYTES])
{
    unsigned low = (uint16_t)address;

    snprintf(text, WEFT_PCI_ADDRESS_BYTES, "%04x:%02x:%02x.%x", (unsigned)(address >> 16), low >> 8,
             low >> 3 & 31, low & 7);
    return text;
}
