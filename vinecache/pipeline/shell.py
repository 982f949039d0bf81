"""How a command is run, so that no program in it fails unnoticed.

`bash -eu` misses failures inside a pipe, `$(...)` and `<(...)`. `pipefail` would catch the first,
but it takes `sort | head` for a failure whenever `head` is the quicker, and then sends `if` and
`&&` down the wrong branch. So traps look at the statuses instead, and leave control flow alone.
"""

import functools
import os
import re
from typing import NamedTuple

# In every command's hash. Raise the number whenever the rules give any command another result.
RULES = "strict bash 1"

FAULT = "fault"  # In a job's folder. A subshell's exit status may be lost, so it writes here.
NEEDS_BASH = "commands need bash 4.4 or later on PATH"
HOW_TO_ALLOW = "if that is no error, as when grep finds nothing, write: { grep ... || true; }"

# Bash sets these itself, so a command would not see the value that it was given.
OWN_VARIABLES = (
    r"BASH(|_\w+|OPTS|PID)|EPOCH(REALTIME|SECONDS)|S?RANDOM|E?UID|PPID|GROUPS|LINENO|SECONDS|IFS"
    r"|SHELLOPTS|SHLVL|PIPESTATUS|FUNCNAME|DIRSTACK|HISTCMD|OPT(IND|ERR)|(OLD)?PWD|PS[124]"
    r"|_|_vc_\w+"
)

_STATUSES = '"${PIPESTATUS[@]}" "$_"'  # The last argument keeps $_ as it was.

_COMMON = (
    # The runner sends a line once it can end the whole process group.
    "read -r _ || exit; exec < /dev/null;"
    f"shopt -s inherit_errexit 2>/dev/null || {{ echo {NEEDS_BASH}; exit 127; }};"
    f"_vc_file=${{PWD%/*}}/{FAULT};"
    """_vc_fail() { echo "$1 $2" >> "$_vc_file"; exit "$1"; };"""
    # 141 is SIGPIPE: the next program had read all that it wanted.
    """_vc_pipe() {
        local _vc_part=0;
        while ((++_vc_part, $# > 2)); do
            (($1 == 0 || $1 == 141)) || _vc_fail "$1" "part $_vc_part of a pipe";
            shift;
        done;
        _vc_last=$1;
    };"""
    "set -u;"
)

# A pipe is checked before the next command, or else where its function or shell ends.
_TRAPS = (
    f"""_vc_check() {{ [[ $- != *e* ]] || _vc_pipe "$@"; }};
    _vc_next() {{
        [[ $_vc_shell = $BASHPID ]] || trap '{{ _vc_check {_STATUSES}; }} 2>/dev/null' EXIT;
        _vc_shell=$BASHPID;
        _vc_check "$@";
    }};
    _vc_error() {{
        [[ $- != *e* ]] || (($1 == 141 || BASHPID == $$)) || _vc_fail "$1" "a subshell";
    }};"""
    # Each subshell needs an EXIT trap of its own, and a loop in a pipe runs it only in braces.
    "_vc_shell=; shopt -s expand_aliases;"
    "alias for='{ for' while='{ while' until='{ until' select='{ select' done='done; }';"
    "alias if='{ if' fi='fi; }';"
    f"""set -eET;
    trap '_vc_error $? "$_"' ERR;
    trap 'case $BASHPID${{PIPESTATUS[1]+|}} in
        "$_vc_shell") ;;
        *) {{ _vc_next {_STATUSES}; }} 2>/dev/null;;
    esac' RETURN DEBUG"""
)

# Most commands are one pipe of plain words, which one check at the end covers. Traps cost 1 ms.
_ONE_PIPE = r"""(?x)
    (?!.*(<<|\$'|\|\s*$|\b(eval|source|trap)\b|(^|\s)\.\s))
    (>&|[\w <>=./,:+*?@%$~-]|\|(?!\|)|'[^'\n]*'|"[^"`\\({\n]*")*+
"""


class Fault(NamedTuple):
    status: int
    place: str


@functools.lru_cache
def arguments(command: str) -> tuple[str, ...]:
    """For bash, started in the job's WORK folder."""
    if re.fullmatch(_ONE_PIPE, command.strip("\n")):
        before, after = _COMMON, f"\n_vc_pipe {_STATUSES}; exit $_vc_last"
    else:
        before, after = _COMMON + _TRAPS, ""
    return "--norc", "-c", f"{' '.join(before.split())}\n{command}{after}", "bash"


def first_fault(folder: str) -> Fault | None:
    if not os.path.exists(f"{folder}/{FAULT}"):
        return None
    with open(f"{folder}/{FAULT}", errors="replace") as stream:
        status, _, place = stream.readline(100).strip().partition(" ")
    return Fault(int(status) if status.isdecimal() else 255, place)  # The disk may have been full.
