"""What stands in for the guard on a stock worker. There each task works on copies.

So the cache can only have been damaged from outside, or be given a wrong copy by a peer.
"""

from collections.abc import Sequence

from vinecache.service.orders import CALLS, EXIT_SPOILED, NOTES, REPORT, RESULTS, STDOUT
from vinecache.taskvine.delivery import Delivery
from vinecache.taskvine.scripts import SYSTEM_TOOLS

# The report is a new file, since a task wrapper such as `time` goes on writing to the old one.
REFUSE = (
    f'test -z "$vinecache_s" || {{ command -p rm -f {STDOUT}; '
    f'echo "{REPORT}$vinecache_s" >| {STDOUT}; exit {EXIT_SPOILED}; }}'
)
_IS_NEWER = 'test -f "$e" && test -e "$e.meta" && test "$e" -nt "$e.meta"'
_DIFFERS = (
    'set -- $(cksum < "$e") && x=$(find "$e" -prune -perm -100) && test "${x:+x}$1" != "${n#*:}"'
)

# A message either way is its length, a newline, and a body that starts with the call's id.
_EACH_MESSAGE = (
    'while read -r n && m=$(dd bs=1 count="$n" 2> /dev/null); do id=${m%% *}; c=../func.$id'
)
# In one write, which bash's own printf would split: a pipe has several writers.
_PASS_ON = '${BASH_VERSION:+env} printf "%s\\n%s" "${#m}" "$m"'
_NOTES_STEP = f'cd "$c" && {{ test ! -f {NOTES} || . ./{NOTES}; }}'
_PREPARE = (
    f'if (set -- before; {_NOTES_STEP} && {{ {REFUSE}; }}) >> "$c/{STDOUT}" 2>&1; '
    # A call that was cancelled meanwhile has no sandbox, and would crash the library.
    f'then test ! -d "$c" || {_PASS_ON}; '
    f'elif test -d "$c"; then m="$id {EXIT_SPOILED}"; {_PASS_ON} > {RESULTS}; fi'
)
_PASS_CALLS = (
    f'{_EACH_MESSAGE}; if test -f "$c/{NOTES}" || test -n "$vinecache_s"; '
    f'then ({_PREPARE} &); elif test -d "$c"; then {_PASS_ON}; fi; done'
)
_PASS_RESULTS = (
    f'{_EACH_MESSAGE}; test ! -f "$c/{NOTES}" || (set -- after; {_NOTES_STEP}) >&2; '
    f"{_PASS_ON}; kill -s CHLD $worker; done"
)
# It stands between the worker, whose pipes are $2 and $4, and a library on descriptors 8 and 9.
# The last argument is the worker's process id. Our parent may be a task wrapper.
RELAY = (
    f"({SYSTEM_TOOLS}; LC_ALL=C; for worker do :; done; mkfifo {CALLS} {RESULTS} || exit; "
    f'{_PASS_CALLS} < "/dev/fd/$2" > {CALLS} & {_PASS_RESULTS} < {RESULTS} > "/dev/fd/$4" & '
    f") || exit; exec 8< {CALLS} 9> {RESULTS}"
)


def check(deliveries: Sequence[Delivery], adding: bool = False) -> str:
    """Sets `vinecache_s` to the entries that are damaged. A call adds them to its library's."""
    words = " ".join(map(_word, deliveries))
    test = _IS_NEWER
    if ":" in words:
        test += f" || case $n in *:*) {_DIFFERS};; *) false; esac"
    loop = f'for n in {words}; do e=../cache/${{n%:*}}; {test} && printf " %s" "${{n%:*}}"; done'
    found = f"$({SYSTEM_TOOLS}; {loop}; :)" if words else ""
    return f"vinecache_s={'$vinecache_s' * adding}{found}"


def _word(delivery: Delivery) -> str:
    if fingerprint := delivery.fingerprint:
        return f"{delivery.native.name}:{'x' * fingerprint.executable}{fingerprint.cksum}"
    return delivery.native.name


def notes_of_call(before: Sequence[str], after: Sequence[str]) -> str:
    return f"if test $1 = before; then {'; '.join(before)}; else {'; '.join(after) or ':'}; fi"
