"""The tree keeps its shape: includes point down, and a folder can be taken in at a glance."""

import re

from project import SOURCE

# Lowest first, as docs/architecture.md draws them. Folders that share a layer do not include each other.
LAYERS = ["base", "graph", "read kernel", "passes device", "cpu gpu", "compile distributed", "runtime", "fronts"]
HEIGHTS = {folder: height for height, layer in enumerate(LAYERS) for folder in layer.split()}
MOST_FILES = 25


def test_no_include_points_up():
    wrong = []
    for path in SOURCE.rglob("*.[ch]"):
        own = path.relative_to(SOURCE).parts[0]
        for other in set(re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE)) - {own, "tenon"}:
            if HEIGHTS[other] >= HEIGHTS[own]:
                wrong.append(f"{path.relative_to(SOURCE)} includes {other}/")
    assert wrong == []


def test_no_folder_is_crowded():
    counts = {str(folder): len(list(folder.glob("*.*"))) for folder in SOURCE.rglob("*") if folder.is_dir()}
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}
