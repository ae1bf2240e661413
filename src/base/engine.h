/* Command lines of Docker and Podman. */
#pragma once

#include "base/words.h"

/* If the command runs a container, how many of its words lead up to `run` or `container run`. Otherwise 0. */
size_t engine_prefix(const struct words *command);

/* For such a command, the index of the first word after `run`. */
size_t engine_options(const struct words *command);

/* The index of its image, after which the words are the container's own. It is past the end if there is none. */
size_t engine_image(const struct words *command);

/* The option, if it has one, that takes the container's ID elsewhere, or starts it again behind our back. */
const char *engine_untraceable(const struct words *command);

/* The same, or one that detaches from the container, so that the command's end says nothing of the container's. */
const char *engine_unfollowable(const struct words *command);
