import re
from pathlib import Path

from helpers import ROOT, imagenet_shards, manifest


def test_the_examples_of_the_python_page_run():
    imagenet_shards("data", 1, 2)
    page, scope = (ROOT / "docs/how-to/python.md").read_text(), {"__name__": "__main__"}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)), scope)
    assert scope["facts"].records == 32 and manifest("inverted")["records"] == 40
    assert Path("sheet.png").exists()
