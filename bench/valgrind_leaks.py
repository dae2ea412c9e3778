#!/usr/bin/env python3
"""Compares memline's lost bytes with Valgrind's definitely and indirectly lost, on real programs.

Each program runs once under each tool, in a new folder with the same inputs, and only its first process
counts. Needs `cargo build --release`, and the Debian packages valgrind, binutils, bison, cmake, curl, file,
flex, gawk, gcc, git, gnupg, graphviz, jq, libglib2.0-bin, libxml2-utils, lua5.4, m4, make, openssh-client,
openssl, perl, pigz, python3, sqlite3, tcl, vim, xz-utils and zstd. Exits with 1 if a figure differs, other
than in a way that docs/robustness.md explains.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
INPUTS = {
    "numbers": "".join(f"{number * 7919 % 200_003}\n" for number in range(200_000)),
    "words": "the quick brown fox\njumps over\nthe lazy dog\n",
    "other": "the quick red fox\njumps over\nthe lazy dog\n",
    "a.json": '{"list": [1, 2, {"name": "three"}]}',
    "a.xml": "<list><item id='1'>one</item><item id='2'/></list>",
    "a.c": "int square(int x) { return x * x; }\n",
    "a.s": ".text\n.globl f\nf: ret\n",
    "a.y": "%token N\n%%\nsum: N | sum '+' N;\n",
    "a.l": "%%\n[0-9]+ return 1;\n",
    "a.dot": "digraph { a -> b -> c; a -> c }",
    "a.tcl": "puts [lsort {c a b}]\n",
    "Makefile": "NAMES := a b\nall:\n\t@echo $(NAMES:%=%.o)\n",
    "threads.py": "from concurrent.futures import ThreadPoolExecutor\n"
    "print(sum(ThreadPoolExecutor(4).map(abs, range(100))))\n",
}
REPOSITORY = (
    "git init -q . && git add words && git -c user.name=a -c user.email=a@example.org commit -qm first"
)


class Program(NamedTuple):
    """A command line, in which `{folder}` is its folder."""

    command: str
    # A shell command that makes further inputs.
    preparation: str = ""
    # Why the two tools may differ.
    difference: str = ""


class Figures(NamedTuple):
    lost_bytes: int
    # All that is left at exit.
    live_bytes: int


def programs() -> dict[str, Program]:
    cc1 = subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip()
    return {
        "ls": Program("ls -l /usr"),
        "git log": Program("git log --stat", REPOSITORY),
        "git grep": Program("git grep --threads=4 fox", REPOSITORY),
        "curl": Program("curl --silent file://{folder}/words"),
        "openssl": Program("openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout key"),
        "gio": Program("gio info words"),
        "python3": Program("/usr/bin/python3 -c 'import json, decimal; print(json.dumps([1]))'"),
        "python3 threads": Program("/usr/bin/python3 threads.py"),
        "perl": Program("perl -e 'print scalar reverse 1..9'"),
        "sqlite3": Program("sqlite3 :memory: 'create table t(a); insert into t values (1); select * from t'"),
        "cc1": Program(f"{cc1} -quiet -nostdinc -O2 a.c -o out.s"),
        "gcc": Program("gcc -c a.c"),
        "as": Program("as a.s -o a.o"),
        "ld": Program("ld -shared a.o -o a.so", "as a.s -o a.o"),
        "objdump": Program("objdump -d a.o", "as a.s -o a.o"),
        "sort": Program("sort --parallel=2 -n numbers"),
        "gawk": Program("gawk '{{ count[$1]++ }} END {{ print length(count) }}' words"),
        "mawk": Program("mawk '{{ print $1 }}' words"),
        "sed": Program("sed -E 's/(qu)ick/\\1/' words"),
        "grep": Program("grep -E 'f.x|d.g' words"),
        "diff": Program("diff -u words other"),
        "find": Program("find . -name '*.c'"),
        "tar": Program("tar -cf out.tar words a.c"),
        "xz": Program("xz -1 --threads=2 --block-size=256KiB --keep numbers"),
        "zstd": Program("zstd -q -T2 numbers"),
        "pigz": Program("pigz -p 3 --keep numbers"),
        "jq": Program("jq .list[2].name a.json"),
        "xmllint": Program("xmllint --xpath //item a.xml"),
        "file": Program("file a.c a.json"),
        "make": Program("make -n"),
        "cmake": Program("cmake -E sha256sum words"),
        "bison": Program("bison a.y"),
        "flex": Program("flex a.l"),
        "m4": Program("m4 words"),
        "dot": Program("dot -Tplain a.dot", difference="Pango's threads sometimes match one more font"),
        "bash": Program("bash -c 'declare -A a=([b]=c); echo ${{a[b]}}'"),
        "lua": Program("lua5.4 -e 'print(#string.rep(1, 99))'"),
        "tclsh": Program("tclsh a.tcl"),
        "vim": Program("vim -es -u NONE -i NONE -c %s/fox/cat/ -c wq words"),
        "ssh-keygen": Program("ssh-keygen -q -t ed25519 -N '' -f key"),
        "gpg": Program("gpg --homedir . --print-md sha256 words"),
    }


def run(tool: list[str], program: Program, folder: Path) -> None:
    """Runs `program` under `tool` in `folder`, which it makes."""
    folder.mkdir()
    for name, text in INPUTS.items():
        (folder / name).write_text(text)
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
    subprocess.run(program.preparation, shell=True, cwd=folder, env=environment, check=True)
    command = tool + shlex.split(program.command.format(folder=folder))
    ran = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    # diff gives 1 for a difference.
    if ran.returncode not in (0, 1):
        sys.exit(f"{shlex.join(command)} gave {ran.returncode}:\n{ran.stderr.decode()}")


def under_valgrind(program: Program, scratch: Path) -> Figures:
    log = scratch / "valgrind.log"
    options = ["--leak-check=full", "--undef-value-errors=no", "--child-silent-after-fork=yes"]
    run(["valgrind", *options, f"--log-file={log}"], program, scratch / "a")
    rows = re.findall(r"(in use at exit|definitely lost|indirectly lost): ([\d,]+) bytes", log.read_text())
    figures = {name: int(number.replace(",", "")) for name, number in rows}
    live_bytes = figures.pop("in use at exit")
    return Figures(sum(figures.values()), live_bytes)


def under_memline(memline: Path, program: Program, scratch: Path) -> Figures:
    profile = scratch / "profile"
    run([str(memline), "run", "--leak-scan", "always", "-o", str(profile), "--"], program, scratch / "b")
    report = json.loads(subprocess.check_output([memline, "report", profile, "--format=json", "--top=1"]))
    heap = report["processes"][0]["memory"]["heap"]
    if heap["lost_bytes"] is None:
        sys.exit(f"memline did not scan {program.command}")
    return Figures(heap["lost_bytes"], heap["live_bytes"])


def main() -> None:
    known = programs()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    parser.add_argument("--memline", type=Path, default=HERE.parent / "target/release/memline")
    parser.add_argument("--command", action="append", default=[], help="a command of yours, with whole paths")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave logs and profiles in a new folder")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    chosen = {name: known[name] for name in arguments.names}
    chosen |= {line: Program(line.replace("{", "{{").replace("}", "}}")) for line in arguments.command}
    agree = True
    print("| Program | Left at exit | Lost, by memline | Lost, by Valgrind | |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        for name, program in (chosen or known).items():
            scratch = (arguments.keep or Path(temporary)).resolve() / re.sub(r"\W", "-", name)
            scratch.mkdir(parents=True)
            ours = under_memline(arguments.memline.resolve(), program, scratch)
            theirs = under_valgrind(program, scratch)
            is_same = ours.lost_bytes == theirs.lost_bytes
            agree &= is_same or bool(program.difference)
            remark = "" if is_same else program.difference or "DIFFERS"
            figures = f"{ours.live_bytes:,} | {ours.lost_bytes:,} | {theirs.lost_bytes:,}"
            print(f"| {name} | {figures} | {remark} |", flush=True)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
