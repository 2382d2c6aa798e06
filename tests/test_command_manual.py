"""The manual page and the shells' completion say what the command's help says."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from conftest import HANG_SECONDS, weft

COMMANDS = re.findall(r"^  (\w+)  ", weft("--help").stdout, re.MULTILINE)


def options_of(command):
    return set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", weft(command, "--help").stdout, re.MULTILINE))


def test_the_page_has_every_command_and_option():
    if not shutil.which("groff"):
        pytest.skip("this needs groff")
    words = "groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n"
    done = subprocess.run(
        words, input=weft("help", "manual").stdout, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    parts = re.split(r"^(\S.*)\n", done.stdout, flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2], strict=True))
    shared = sections["OPTIONS OF ALL COMMANDS THAT TAKE A MODEL"]
    assert "run" in COMMANDS
    for command in COMMANDS:
        text = sections[f"weft {command}"] + shared
        described = set(re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", text, re.MULTILINE))
        assert options_of(command) <= described
        words = {word for word in weft(command, "--help").stdout.split() if word[-1] != ":"}
        assert words <= set(done.stdout.split())


def bash_offers(*words):
    """Bash's own completion of file names is offered as "-o default"."""
    script = f"""{weft("help", "bash-completion").stdout}
        compopt() {{ echo "$*"; }}
        COMP_WORDS=(weft "$@") COMP_CWORD=$#
        $(complete -p weft | cut -d' ' -f3)
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    output = subprocess.check_output(["bash", "-c", script, "bash", *words], text=True)
    return set(filter(None, output.splitlines()))


def test_bash_completes_commands_and_their_options():
    assert bash_offers("") == {*COMMANDS, "help", "--help", "--version"}
    assert bash_offers("q") == {"quantize"}
    for command in COMMANDS:
        assert bash_offers(command, "model.onnx", "--") == options_of(command)


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["run", "mo"], {"-o default"}),
        (["run", "m.onnx", "-i", ""], {"-o default"}),
        (["run", "m.onnx", "-i", "images", "=", "ph"], {"-o default"}),
        (["run", "m.onnx", "--threads", ""], set()),
        (["run", "m.onnx", "--precision", "f"], {"fp32", "fp16"}),
        (["quantize", "m.onnx", "--method", "=", "m"], {"max", "mse"}),
        (["quantize", "m.onnx", "--target", "="], {"tensorrt", "cpu"}),
        (["inspect", "m.onnx", "--after", "pl"], {"place", "plan"}),
        (["help", "ma"], {"manual"}),
    ],
)
def test_bash_completes_values(words, offers):
    assert bash_offers(*words) == offers


def test_the_values_that_are_offered_are_those_of_the_help():
    rows = re.findall(
        r"^    (--[\w-]+)\) words='(.*)'", weft("help", "bash-completion").stdout, re.M
    )
    everything = "".join(weft(command, "--help").stdout for command in COMMANDS)
    assert len(rows) > 5
    for option, values in rows:
        paragraph = re.search(rf"^  {option} .*(\n {{20}}.*)*", everything, re.MULTILINE)[0]
        assert set(values.split()) <= set(re.findall(r"[\w-]+", paragraph)), option


def test_zsh_completes_at_a_terminal(tmp_path):
    if not shutil.which("zsh"):
        pytest.skip("this needs zsh")
    (tmp_path / "_weft").write_text(weft("help", "zsh-completion").stdout)
    (tmp_path / "net.onnx").touch()
    (tmp_path / "net.npz").touch()
    terminal, its_end = pty.openpty()
    streams = {"stdin": its_end, "stdout": its_end, "stderr": its_end}
    environment = os.environ | {"TERM": "dumb"}
    with subprocess.Popen(
        ["zsh", "-f", "-i"], cwd=tmp_path, env=environment, start_new_session=True, **streams
    ) as shell:

        def answer_to(keys):
            os.write(terminal, keys.encode())
            seen = b""
            while not (found := re.search(rb"<<(\w.*)>>", seen)):
                assert select.select([terminal], [], [], HANG_SECONDS)[0], seen
                seen += os.read(terminal, 4096)
            return found[1].decode()

        try:
            answer_to(
                'weft() { echo "<<$*>>" }; fpath=($PWD $fpath); autoload compinit; compinit -u -D;'
                " weft ready\n"
            )
            line = answer_to("weft qu\tne\t--meth\ten\t--data net.np\t\n")
            assert line == "quantize net.onnx --method=entropy --data net.npz"
            assert answer_to("weft run -i images=net.np\t\n") == "run -i images=net.npz"
        finally:
            shell.kill()
            os.close(terminal)
            os.close(its_end)
