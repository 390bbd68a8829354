"""The pages of the manual, and the commands in their shell blocks."""

import functools
import re
import shutil
import subprocess
import tempfile

from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RELEASES = ("26ce7b4", "2f48e94")  # 0.1.0 and 0.2.0
RELEASED_PAGES = [
    page for name in RELEASES for page in sorted(ROOT.glob(f"tests/released/{name}/manual/*.md"))
]
# With nothing on PATH, bash hands each command to this function, and runs none.
RECORDER = r"""command_not_found_handle() { printf '%s\0' "$@"; echo; }"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def distinct(pages):
    """Leaves out the pages whose code an earlier one has, as a release's often does."""
    by_code = {(*blocks(page, "sh"), *blocks(page, "python")): page for page in reversed(pages)}
    return [page for page in pages if page in by_code.values()]


def title(page):
    return page.name if page in PAGES else f"{page.parent.parent.name}-{page.name}"


@functools.cache
def commands(page):
    """Returns each command's words as a shell gives them, with `slimtrain X` as `python -m`."""
    script = "\n".join([RECORDER, *blocks(page, "sh")])
    with tempfile.TemporaryDirectory() as empty:
        shell = [shutil.which("bash"), "--norc", "--restricted", "-euc", script]
        output = subprocess.check_output(shell, cwd=empty, env={"PATH": empty}, text=True)
    found = [line.split("\0") for line in output.split("\0\n")[:-1]]
    return [
        ["python", "-m", f"slimtrain.{words[1]}", *words[2:]]
        if words[0] == "slimtrain" and not words[1].startswith("-")
        else words
        for words in found
    ]


def anchors(page):
    """Returns the fragments that GitHub gives a page."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.*?)"', text))
