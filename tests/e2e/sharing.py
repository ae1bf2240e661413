"""What the tests of sharing have in common."""

from machine import BIG

# No clock ends a turn.
PATIENT = {"turn": "1h"}


def busy(machine, name, *flags, size=BIG, **options):
    """A workload that never stops working."""
    program = machine.run(name, *flags, **options).hold(size)
    program.do("load 1")
    return program


def begin_asking(machine, name, *flags, size=BIG, **options):
    """A workload whose allocation may have to wait."""
    program = machine.run(name, *flags, **options)
    program.send(f"alloc a plain {size}")
    return program


def wait_for_reason(machine, name, words):
    return machine.wait_for(name, waiting=lambda reason: words in (reason or ""))


def finish_intact(*programs):
    for program in programs:
        program.do("end-load", "verify")
        program.finish()
