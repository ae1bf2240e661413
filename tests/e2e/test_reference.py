"""That the documents and the configuration reader agree."""

import re
import textwrap

import pytest


@pytest.mark.parametrize("page", ["README.md", "docs/services.md", "docs/configuration.md"])
def test_every_example_passes_the_check(machine, source_tree, page):
    examples = re.findall(r"^```yaml\n(.*?)^```", (source_tree / page).read_text(), re.MULTILINE | re.DOTALL)
    assert examples or page == "README.md"
    for example in examples:
        # An indented example shows keys of a service.
        service = "defaults: {cmd: serve}\nservices:\n  a:\n" + textwrap.indent(example, "    ")
        machine.config.write_text(service if example.startswith(" ") else example)
        variables = dict.fromkeys(re.findall(r"\$\{env\.(\w+)}", example), "1")
        result = machine.gpudoze("daemon", "--config", machine.config, "--check", env=variables)
        assert result.returncode == 0, example + result.stderr


def key_tables(source):
    """The keys of each table, under its name, or under the key in whose reader it is."""
    tables = {}
    for table in re.finditer(r"^( *)(?:static )?const struct key (\w+)\[] = \{(.*?)\{0},?\s*};", source, re.M | re.S):
        owner = re.findall(r"int read_(\w+)\(", source[: table.start()])[-1] if table[1] else table[2]
        tables[owner] = set(re.findall(r'\{"(\w+)",', table[3]))
    return tables


def documented(text):
    """From each key in the first column of a table to its row."""
    rows = re.findall(r"^\| (`.*?) \|(.*)$", text, re.MULTILINE)
    return {key: row for keys, row in rows for key in re.findall(r"`(\w+)`", keys)}


def test_the_reference_has_exactly_the_keys_of_the_source(source_tree):
    tables = key_tables("".join(path.read_text() for path in (source_tree / "src/config").glob("*.c")))
    top, services = map(documented, (source_tree / "docs/configuration.md").read_text().split("\n## Services\n"))
    assert set(top) == tables.pop("keys")
    assert set(services) == tables.pop("service_keys")
    assert tables
    for owner, keys in tables.items():
        assert keys <= set(re.findall(r"\w+", (top | services)[owner])), owner
