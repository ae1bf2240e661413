/* Reads a text as a log, and has a round of each format in which GPUs 0 and 1 read alike. */
#pragma once

#include "sources/source.h"
#include "unit.h"

#include <math.h>

#define assert_near(a, b) assert_float_equal((a) / fmax(1, (double)(b)), (b) / fmax(1, (double)(b)), 1e-5)

#define DMON_HEADER                                                    \
    "# gpu    pwr  gtemp  mtemp     sm    mem    enc    dec   pclk \n" \
    "# Idx      W      C      C      %      %      %      %    MHz \n"
#define DMON_ROUND                                                     \
    "    0    123     55      -     37     12      0      0   1980 \n" \
    "    1    123     55      -     37     12      0      0   1980 \n"

#define PMON_HEADER                                               \
    "# gpu         pid   type     sm    mem     fb    command \n" \
    "# Idx           #    C/G      %      %     MB    name \n"
#define PMON_ROUND                                                     \
    "    0       4242     C     37     12   1835    python         \n" \
    "    1       4242     C     37     12   1835    python         \n"

#define DCGMI_HEADER                                      \
    "#Entity   GPUTL        FBUSD        POWER        \n" \
    "ID                                   W           \n"
#define DCGMI_ROUND                                       \
    "GPU 0     37           1835         123.000      \n" \
    "GPU 1     37           1835         123.000      \n"

#define TABLE_RULE "+-----------------------------------------------------------------------------+\n"
#define TABLE_TOP                                                                       \
    TABLE_RULE                                                                          \
    "| NVIDIA-SMI 470.57.02    Driver Version: 470.57.02    CUDA Version: 11.4     |\n" \
    "|-------------------------------+----------------------+----------------------+\n" \
    "| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |\n" \
    "| Fan  Temp  Perf  Pwr:Usage/Cap|         Memory-Usage | GPU-Util  Compute M. |\n" \
    "|===============================+======================+======================|\n"
#define TABLE_GPU(index, used, busy)                                                                    \
    "|   " index "  A100-SXM4-40GB      Off  | 00000000:0" index ":00.0 Off |                    0 |\n" \
    "| N/A   55C    P0   123W / 400W |  " used "MiB / 40537MiB |    " busy "      Default |\n"          \
    "|                               |                      |             Disabled |\n"                 \
    "+-------------------------------+----------------------+----------------------+\n"
#define TABLE_PROCESSES(rows)                                                                           \
    "\n" TABLE_RULE "| Processes:                                                                  |\n" \
    "|  GPU   GI   CI        PID   Type   Process name                  GPU Memory |\n"                 \
    "|        ID   ID                                                   Usage      |\n"                 \
    "|=============================================================================|\n" rows TABLE_RULE
#define TABLE_PYTHON "|    0   N/A  N/A      4242      C   /usr/bin/python                  1835MiB |\n"
#define TABLE_NOBODY "|  No running processes found                                                 |\n"
#define TABLE_ROUND \
    TABLE_TOP TABLE_GPU("0", " 1835", " 37%") TABLE_GPU("1", " 1835", " 37%") TABLE_PROCESSES(TABLE_PYTHON)

#define XML_TOP \
    "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v12.dtd\">\n<nvidia_smi_log>\n"
#define XML_GPU(index, more)                                                                   \
    "<gpu id=\"00000000:0" index ":00.0\">\n"                                                  \
    "<fb_memory_usage>\n<total>40537 MiB</total>\n<used>1835 MiB</used>\n</fb_memory_usage>\n" \
    "<utilization>\n<gpu_util>37 %</gpu_util>\n</utilization>\n" more "</gpu>\n"
#define XML_END "</nvidia_smi_log>\n"

/* `head`, and then `round` so many times. An '@' stands for a date, ten seconds later in each round. */
static inline void log_write(struct buffer *log, const char *head, const char *round, int count)
{
    buffer_text(log, head);
    for (int i = 0; i < count; i++)
        for (const char *at = round; *at; at++)
            if (*at == '@')
                buffer_printf(log, "Sat Jan 24 %02d:%02d:%d0 2026", 10 + i / 360, i / 6 % 60, i % 6);
            else
                buffer_add(log, (struct span){at, 1});
}

static inline int log_read(struct usage *usage, struct span text, const char *columns, struct error *err)
{
    AUTO(input_close) struct input *input = NULL;
    if (input_of_text("log", text, &input, err) < 0)
        return -1;
    return sources_read_input(usage, input, &(struct source_options){.columns = columns}, err);
}

static inline const struct origin *last_origin(const struct usage *usage)
{
    return BUFFER_ITEMS(&usage->origins, struct origin *)[BUFFER_COUNT(&usage->origins, struct origin *) - 1];
}
