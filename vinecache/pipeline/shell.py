"""How a command is run: by `bash -euo pipefail`, with `inherit_errexit`."""

import contextlib
import signal

# In every command's hash. Raise the number whenever the rules give any command another result.
RULES = "strict bash 2"

FAULT = "fault"  # In a job's folder. Exit statuses that bash would lose, a line for each failure.
NEEDS_BASH = "commands need bash 4.4 or later on PATH"
CUT_SHORT = 128 + signal.SIGPIPE

# Bash sets these itself, so a command would not see the value that it was given.
OWN_VARIABLES = (
    r"BASH(|_\w+|OPTS|PID)|EPOCH(REALTIME|SECONDS)|S?RANDOM|E?UID|PPID|GROUPS|LINENO|SECONDS|IFS"
    r"|SHELLOPTS|SHLVL|PIPESTATUS|FUNCNAME|DIRSTACK|HISTCMD|OPT(IND|ERR)|(OLD)?PWD|PS[124]"
    r"|_|_vc_\w+"
)

# One line, which bash counts as the first.
_PRELUDE = (
    # The runner sends a line once it can end the whole process group.
    "read -r _ || exit; exec < /dev/null;"
    f"shopt -s inherit_errexit 2>/dev/null || {{ echo {NEEDS_BASH}; exit 127; }};"
    f"_vc_file=${{PWD%/*}}/{FAULT};"
    # Called where -e is about to end a shell, with $? and the status of each part of the pipe.
    "_vc_note() {"
    " if ((BASHPID == $$)); then (($# > 2)) || return 0;"
    # A subshell on no pipe is no substitution, and its caller sees its status.
    " elif [[ ! -p /dev/stdout && ! -p /dev/stdin ]]; then return 0;"
    # If the reader of a <(...) has had enough, this write ends the subshell unnoted.
    f" elif (($1 == {CUT_SHORT})); then echo; fi;"
    ' echo "${@:2}" "$1" >> "$_vc_file"; };'
    """trap 'case $- in *e*) _vc_note $? "${PIPESTATUS[@]}";; esac' ERR;"""
    "set -Eeuo pipefail"
)


def arguments(command: str) -> tuple[str, ...]:
    """For bash, started in the job's WORK folder."""
    return "--norc", "-c", f"{_PRELUDE}\n{command}", "bash"


def first_fault(folder: str) -> int:
    """The status of the first failure that was noted, or 0.

    `pipefail` gives that of a pipe's last failure, which may only say that it got no data.
    """
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/{FAULT}", "rb") as stream:
        statuses = [int(word) for word in stream.read(4096).split() if word.isdigit()]
        failures = sorted(filter(None, statuses), key=lambda status: status == CUT_SHORT)
        return failures[0] if failures else 255  # The disk may have been full.
    return 0
