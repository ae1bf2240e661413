"""Seeded logs of eight GPUs in each format that `gpudoze report` reads, of any size.

A few blocks of rounds are written out once, with a mark in place of the leading digits of their times, and are then
repeated with later times. So a gigabyte takes a second or two."""

import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

GPUS = 8
DISTINCT_BLOCKS = 8
START = 1767312000  # 2026-01-02, a multiple of both lengths of block
MARK = "@"
MODEL = "NVIDIA H100 80GB HBM3"


@dataclass
class Reading:
    gpu: int
    uuid: str
    millisecond: int
    busy: int
    bandwidth: int
    used: int
    watts: float
    heat: int


Round = list[Reading]


def rounds(chance: random.Random, count: int) -> Iterator[Round]:
    working = [chance.random() < 0.5 for _ in range(GPUS)]
    for _ in range(count):
        readings = []
        for gpu in range(GPUS):
            working[gpu] ^= chance.random() < 0.05
            busy = chance.randint(1, 100) if working[gpu] else 0
            uuid = f"GPU-{gpu + 1:08x}-69c4-b61d-e0bc-7b2460096005"
            used = chance.randint(500, 80000) if working[gpu] else 4
            watts, heat = 70 + 6 * busy + 10 * chance.random(), 30 + busy // 3
            readings.append(Reading(gpu, uuid, 10 * gpu + chance.randint(0, 9), busy, busy // 2, used, watts, heat))
        yield readings


def clock(second: int) -> str:
    return f"{MARK}{second // 60}:{second % 60:02}"


def csv(second: int, readings: Round) -> str:
    return "".join(
        f"{clock(second)}.{r.millisecond:03}, {r.gpu}, {MODEL}, {r.busy} %, {r.bandwidth} %, {r.used} MiB, "
        f"81559 MiB, {r.watts:.2f} W, {r.heat}\n"
        for r in readings
    )


def csv_nounits(second: int, readings: Round) -> str:
    return csv(second, readings).replace(" %", "").replace(" MiB", "").replace(" W", "")


def dmon(second: int, readings: Round) -> str:
    header = (
        "#Date        Time         gpu    pwr  gtemp  mtemp     sm    mem    enc    dec   mclk   pclk\n"
        "#YYYYMMDD    HH:MM:SS     Idx      W      C      C      %      %      %      %    MHz    MHz\n"
    )
    return header * (second % 6 == 0) + "".join(
        f" {clock(second)} {r.gpu:7}{r.watts:7.0f}{r.heat:7}{r.heat:7}{r.busy:7}{r.bandwidth:7}      0      0   2619"
        "   1980\n"
        for r in readings
    )


def pmon(second: int, readings: Round) -> str:
    header = (
        "# gpu         pid   type     sm    mem    enc    dec    command\n"
        "# Idx           #    C/G      %      %      %      %    name\n"
    )
    return header * (second % 6 == 0) + "".join(
        f"{r.gpu:5}{4000 + r.gpu:11}     C{r.busy or '-':>7}{r.bandwidth:7}      -      -    python\n" for r in readings
    )


def dcgmi(second: int, readings: Round) -> str:
    header = "#Entity   GPUTL   GRACT   SMACT   TENSO   FBUSD   POWER\nID\n"
    return header * (second % 6 == 0) + "".join(
        f"GPU {r.gpu:<6}{r.busy:<8}{r.busy / 100:<8.3f}{r.busy / 150:<8.3f}{r.busy / 400:<8.3f}{r.used:<8}"
        f"{r.watts:.3f}\n"
        for r in readings
    )


def table(second: int, readings: Round) -> str:
    rule, split = f"+{'-' * 89}+\n", f"+{'-' * 41}+{'-' * 24}+{'-' * 22}+\n"
    top = (
        f"{clock(second)} 2026\n{rule}"
        "| NVIDIA-SMI 580.95.05              Driver Version: 580.95.05      CUDA Version: 13.0     |\n"
        f"{split}"
        "| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |\n"
        "| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |\n"
        "|                                         |                        |               MIG M. |\n"
        f"|{'=' * 41}+{'=' * 24}+{'=' * 22}|\n"
    )
    gpus = "".join(
        f"|{r.gpu:4}  {MODEL:31}On  |   00000000:3{r.gpu}:00.0 Off |                    0 |\n"
        f"| N/A {r.heat:4}C    P0 {r.watts:14.0f}W /  700W |{r.used:8}MiB /  81559MiB |{r.busy:7}%      Default |\n"
        f"|{'':41}|{'':24}|             Disabled |\n{split}"
        for r in readings
    )
    middle = (
        f"\n{rule}| {'Processes:':88}|\n"
        "|  GPU   GI   CI              PID   Type   Process name                        GPU Memory |\n"
        "|        ID   ID                                                               Usage      |\n"
        f"|{'=' * 89}|\n"
    )
    processes = "".join(
        f"|{r.gpu:5}   N/A  N/A{4000 + r.gpu:16}      C   {'python':36}{r.used:7}MiB |\n" for r in readings
    )
    return top + gpus + middle + processes + rule


def xml(second: int, readings: Round) -> str:
    gpus = "".join(
        f'\t<gpu id="00000000:3{r.gpu}:00.0">\n\t\t<product_name>{MODEL}</product_name>\n\t\t<uuid>{r.uuid}</uuid>\n'
        f"\t\t<fb_memory_usage>\n\t\t\t<total>81559 MiB</total>\n\t\t\t<used>{r.used} MiB</used>\n"
        f"\t\t</fb_memory_usage>\n\t\t<utilization>\n\t\t\t<gpu_util>{r.busy} %</gpu_util>\n"
        f"\t\t\t<memory_util>{r.bandwidth} %</memory_util>\n\t\t</utilization>\n\t\t<gpu_power_readings>\n"
        f"\t\t\t<power_draw>{r.watts:.2f} W</power_draw>\n\t\t</gpu_power_readings>\n\t</gpu>\n"
        for r in readings
    )
    return (
        '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>\n'
        f"\t<timestamp>{clock(second)} 2026</timestamp>\n{gpus}</nvidia_smi_log>\n"
    )


def prometheus(second: int, readings: Round) -> str:
    return "".join(
        f'DCGM_FI_DEV_{name}{{gpu="{r.gpu}",UUID="{r.uuid}",modelName="{MODEL}",Hostname="node",namespace="ml",'
        f'pod="train-{r.gpu}"}} {getattr(r, field):.6g} {MARK}{second:03}000\n'
        for name, field in (("GPU_UTIL", "busy"), ("FB_USED", "used"), ("POWER_USAGE", "watts"))
        for r in readings
    )


def json_values(second: int, readings: Round) -> str:
    return f'[{MARK}{second:03},"{readings[0].busy}"],'


@dataclass
class Format:
    round: Callable[[int, Round], str]
    stamp: str = ""  # as for strftime(), of which the last digit is dropped; otherwise thousands of seconds
    header: str = ""


CSV_HEADER = (
    "timestamp, index, name, utilization.gpu [%], utilization.memory [%], memory.used [MiB], memory.total [MiB], "
    "power.draw [W], temperature.gpu\n"
)
FORMATS = {
    "csv": Format(csv, "%Y/%m/%d %H:%M", CSV_HEADER),
    "csv-nounits": Format(csv_nounits, "%Y/%m/%d %H:%M", CSV_HEADER),
    "dmon": Format(dmon, "%Y%m%d    %H:%M"),
    "pmon": Format(pmon),
    "table": Format(table, "%a %b %e %H:%M"),
    "xml": Format(xml, "%a %b %e %H:%M"),
    "dcgmi": Format(dcgmi),
    "prometheus": Format(prometheus),
    "prometheus-json": Format(json_values),
}


class Log:
    def __init__(self, name: str) -> None:
        self.name, self.format = name, FORMATS[name]
        self.seconds = 600 if self.format.stamp else 1000
        chance = random.Random(1)
        self.blocks = [
            "".join(self.format.round(*each) for each in enumerate(rounds(chance, self.seconds))).encode()
            for _ in range(DISTINCT_BLOCKS)
        ]

    def text(self, size: int) -> Iterator[bytes]:
        number = 0
        while size > 0:
            start, stamp = START + number * self.seconds, self.format.stamp
            lead = time.strftime(stamp, time.gmtime(start))[:-1] if stamp else str(start // 1000)
            block = self.blocks[number % DISTINCT_BLOCKS].replace(MARK.encode(), lead.encode())
            yield block
            number, size = number + 1, size - len(block)

    def matrix(self, size: int) -> Iterator[bytes]:
        """An answer of Prometheus has one series after the other."""
        yield b'{"status":"success","data":{"resultType":"matrix","result":['
        for r in next(rounds(random.Random(1), 1)):
            labels = f'"__name__":"DCGM_FI_DEV_GPU_UTIL","gpu":"{r.gpu}","UUID":"{r.uuid}","Hostname":"node"'
            held = f'{"," if r.gpu else ""}{{"metric":{{{labels}}},"values":[ '.encode()
            for block in self.text(size // GPUS):
                yield held
                held = block
            yield held[:-1] + b"]}"
        yield b"]}}\n"

    def write(self, path: Path, size: int) -> None:
        with path.open("wb") as file:
            file.write(self.format.header.encode())
            file.writelines(self.matrix(size) if self.name == "prometheus-json" else self.text(size))
