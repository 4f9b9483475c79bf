"""The bundled problem files. The first line of each is a comment that sums it up."""

from pathlib import Path

from mlmc_stream.core.errors import unknown_name

EXAMPLES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.toml"))}


def example_text(name: str) -> str:
    if name not in EXAMPLES:
        raise unknown_name("example", name, EXAMPLES)
    return EXAMPLES[name].read_text(encoding="utf-8")


def example_summary(name: str) -> str:
    return example_text(name).splitlines()[0].removeprefix("# ")
