/* The price of a GPU for an hour, as users type it: 2.50, $2.50, 2,50 EUR, €2.50/h. */
#pragma once

#include "base/error.h"

struct price {
    double amount;
    char currency[8]; /* a sign or three letters; empty if none was given */
};

int price_parse(const char *text, struct price *price, struct error *err);
