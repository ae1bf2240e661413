/*
 * sim-stat prints, as JSON, the counters of the simulated machine that GPUDOZE_SIMULATE and GPUDOZE_DIR select.
 */
#include "common/board.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static void print_card(unsigned index)
{
    const struct card *card = &board->cards[index];
    char uuid[UUID_TEXT_SIZE];
    card_uuid_text(index, false, uuid);
    printf("  {\"index\": %u, \"uuid\": \"%s\", \"total\": %zu, \"used\": %zu, \"contexts\": %" PRIu64
           ", \"handles\": %zu,\n",
           index, uuid, settings.card_size, board_used(index), ledger_count(index, LEDGER_CONTEXTS),
           board_handles(index));
    printf("   \"bytes_to_device\": %" PRIu64 ", \"bytes_to_host\": %" PRIu64 ", \"kernels\": %" PRIu64 ",\n",
           card->link_bytes[TO_DEVICE], card->link_bytes[TO_HOST], card->kernels);

    size_t count;
    struct usage *usage = board_usage(index, &count);
    printf("   \"processes\": [");
    for (size_t i = 0; i < count; i++)
        printf("%s{\"pid\": %d, \"used\": %zu}", i ? ", " : "", usage[i].pid, usage[i].used);
    printf("]}");
    free(usage);
}

int main(void)
{
    if (!settings_load()) {
        complain("set GPUDOZE_SIMULATE to a count and a size, such as 2x512MiB");
        return EXIT_FAILURE;
    }
    if (!board_open())
        return EXIT_FAILURE;

    printf("{\"simulated\": true, \"cards\": [\n");
    for (unsigned card = 0; card < settings.cards; card++) {
        print_card(card);
        puts(card + 1 < settings.cards ? "," : "");
    }
    puts("]}");
    return EXIT_SUCCESS;
}
