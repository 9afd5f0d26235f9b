"""Every Python example in the README and the manual runs, and every link between pages holds."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"]
PAGES += [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return str(page.relative_to(ROOT))


def text_of(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", [p for p in PAGES if EXAMPLE.search(text_of(p))], ids=name_of)
def test_examples_of_a_page_run_as_one_script(page, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")  # Not that of the examples' queues.
    script = tmp_path / "page_examples.py"
    script.write_text("\n\n".join(EXAMPLE.findall(text_of(page))), encoding="utf-8")
    commands = [[sys.executable, script]]
    if re.search(r"^def test_", text_of(script), re.MULTILINE):
        commands.append([sys.executable, "-m", "pytest", "-q", script])
    for command in commands:
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_of_a_page_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\(((?!https?:)[^)\s]+)\)", FENCED.sub("", text_of(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_index_lists_every_page_of_the_manual():
    index = ROOT / "docs/README.md"
    pages = {page.name for page in ROOT.glob("docs/*.md") if page != index}
    assert pages - set(re.findall(r"\]\(([\w.-]+)\)", text_of(index))) == set()
