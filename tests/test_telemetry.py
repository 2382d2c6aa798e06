"""ONNX Runtime's wheels report to Microsoft unless a variable is set before they are imported."""

import re

from conftest import ROOT

IMPORT = re.compile(r"^\s*(import|from) onnxruntime\b", re.M)
SWITCH = 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"'


def test_whatever_imports_onnx_runtime_first_turns_its_telemetry_off():
    """Under pytest that is conftest.py. A script of tests/ has to do it itself."""
    checked = []
    for folder in "examples", "tests", "tools":
        for file in (ROOT / folder).rglob("*.py"):
            text = file.read_text()
            is_script = folder != "tests" or "__main__" in text or file.name == "conftest.py"
            if is_script and (first := IMPORT.search(text)):
                assert SWITCH in text[: first.start()], f"{file} needs, before the import: {SWITCH}"
                checked.append(file.name)
    assert {"conftest.py", "engines.py", "make.py", "evaluate.py"} <= set(checked)
