"""dcgm-exporter's series, with times, for tests of how a report looks."""

MONDAY = 1772409600  # 2026-03-02 00:00 UTC
HOUR = 3600


def label(text):
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def series(times, busy, host="node", gpu=0, pod="job", model="H100"):
    """`busy` gives the percentage for a number of seconds since MONDAY."""
    labels = (
        f'gpu="{gpu}",UUID="GPU-{label(host)}-{gpu}",modelName="{label(model)}",Hostname="{label(host)}",'
        f'pod="{label(pod)}",namespace="ml"'
    )
    return "".join(
        f"DCGM_FI_DEV_{name}{{{labels}}} {value} {(MONDAY + time) * 1000}\n"
        for time in times
        for name, value in (("GPU_UTIL", busy(time)), ("FB_USED", 60000), ("FB_FREE", 20000))
    )


def office_hours(time):
    return 90 if 9 <= time // HOUR % 24 < 17 else 0


def two_days():
    """One GPU that works from 9 to 17, and is unobserved from 0 to 6 on the second day."""
    return series([time for time in range(0, 48 * HOUR, 300) if not 24 * HOUR <= time < 30 * HOUR], office_hours)


def named(name):
    """Two idle GPUs, with that name wherever a name can be."""
    times = range(0, 6 * HOUR, 300)
    served = "".join(
        f'vllm:request_success_total{{model_name="{label(name)}"}} {time} {(MONDAY + time) * 1000}\n' for time in times
    )
    return "".join(series(times, lambda _: 0, name + str(gpu), gpu, name, name) for gpu in range(2)) + served


def large_fleet(gpus):
    times = range(0, 6 * HOUR, HOUR)
    return "".join(
        series(times, lambda _, gpu=gpu: gpu * 37 % 101, f"node-{gpu // 8}", gpu % 8, f"job-{gpu}")
        for gpu in range(gpus)
    )


def save(machine, text, name="log.prom"):
    (machine.folder / name).write_text(text, errors="surrogateescape")
    return name
