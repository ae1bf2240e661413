/* What NVIDIA's own tools print, but for CSV. */
#pragma once

#include "sources/source.h"

extern const struct format dmon_format, pmon_format, dcgmi_format, smi_table_format, smi_xml_format;
