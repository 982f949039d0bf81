# The body of the script that script.py writes; the settings come before it.
# URLs pass only through built-in commands and pipes, never through a program's arguments.

set -f
unset config_text report effective place query parameter line
LC_ALL=C
export LC_ALL
umask 077
work=$output.part$$
body=$work/body

die() {
    printf '%s: %s\n' "$label" "$2"
    exit "$1"
}

# Ends an attempt with an exit status and a cause.
fail() {
    verdict=$1 cause=$2
    [ "$1" != "$exit_changed" ] || cause="changed since it was named: $2"
    return 1
}

among() {
    case " $2 " in *" $1 "*) return 0 ;; esac
    return 1
}

# A header of the last reply, given its name in lower case.
field() {
    grep -i -e '^HTTP/' -e "^$1:" "$work/headers" | tr -d '\r' | {
        value=
        while IFS=': ' read -r key rest; do
            case $key in HTTP/*) value= ;; *) value=$rest ;; esac
        done
        printf %s "$value"
    }
}

bytes() {
    if [ -f "$body" ]; then echo $(($(wc -c <"$body"))); else echo 0; fi
}

# This node's .netrc, up to its default entry, which curl would send to any host.
own_logins() {
    while IFS= read -r line || [ -n "$line" ]; do
        set -- $line
        case "${1-} " in default\ ) return ;; \#*) continue ;; esac
        case " $* " in *" default login "* | *" default password "*)
            printf '%s\n' "${line%default*}"
            return ;;
        esac
        printf '%s\n' "$line"
    done <"${NETRC:-$HOME/.netrc}"
}

# request CONFIG OPTION...: sets code (curl's), status (HTTP's) and effective (what answered).
# curl picks a .netrc's login by host alone, so it may not take that file out of HTTPS.
request() {
    if [ -z "$encrypted" ] || ! grep -q . "$work/netrc"; then
        run_curl netrc "$@"
        return
    fi
    case $1 in
        'url = "https:'*) run_curl netrc "$@" --proto-redir =https,ftps ;;
        *) run_curl clear_netrc "$@" && return ;;
    esac
    case $code:$effective in 1:http://* | 1:ftp://*)
        shift
        run_curl clear_netrc "url = $effective
$common" "$@" ;;
    esac
}

run_curl() {
    : >"$work/headers"
    report=$(
        logins=$1 config_text=$2
        shift 2
        printf '%s\n' "$config_text" |
            curl -q --config - --netrc-file "$work/$logins" --netrc-optional "$@" \
            --dump-header "$work/headers" --write-out '%{http_code} %{url_effective}' \
            2>"$work/errors"
    )
    code=$?
    status=${report%% *} effective=${report#* }
}

# Whether the named resource answered, however its URL was signed.
same_resource() {
    place=${effective%%[?#]*} query=
    case ${place#*://} in *@*)
        parameter=${place#*://}
        case ${parameter%%/*} in *@*) place=${place%%://*}://${parameter#*@} ;; esac ;;
    esac
    case ${effective%%#*} in *\?*)
        parameter=${effective%%#*}
        IFS='&'
        for parameter in ${parameter#*\?}; do
            [ -n "$signature" ] && among "${parameter%%=*}" "$signature" ||
                query="$query&$parameter"
        done
        unset IFS ;;
    esac
    [ "$place${query:+?}${query#&}" = "$resource" ] || [ "$effective" = "$resource" ]
}

# Sets whole: the length of all the content, if the last reply gave it.
read_length() {
    if [ "$status" = 206 ]; then
        whole=$(field content-range)
        whole=${whole##*/}
    else
        whole=$(field content-length)
    fi
    case $whole in *[!0-9]*) whole= ;; esac
}

check_reply() {
    if ! same_resource; then
        # dCache and others answer HEAD themselves, but send a GET on to where the bytes lie.
        read_length
        if [ -n "$direct" ] || [ "$1" = "$pinned" ]; then
            [ "${whole:-0}" != 0 ] && [ "$whole" = "$size" ] && unconfirmed=yes && return
        fi
        fail "$exit_changed" "it now leads to another address"
    elif [ "$(field "$header")" != "$validator" ]; then
        fail "$exit_changed" "its $header is no longer $validator"
    fi
}

check_length() {
    got=$(bytes)
    read_length
    if [ -n "$header" ] && [ -n "$size" ] && [ "${whole:-$size}" != "$size" ]; then
        fail "$exit_changed" "it now has $whole bytes, not $size"
    elif [ -n "$header" ] && [ -n "$size" ] && [ "$got" -gt "$size" ]; then
        fail "$exit_changed" "it is now longer than $size bytes"
    elif [ -n "$header" ] && [ "$got" -lt "${size:-0}" ]; then
        fail "$exit_transient" "got only $got of $size bytes"
    elif [ -n "$(field transfer-encoding)" ]; then
        return 0
    elif [ -n "$probed$whole" ] && [ "$got" -lt "${whole:-${size:-0}}" ]; then
        fail "$exit_transient" "got only $got of ${whole:-$size} bytes"
    elif [ -n "$header" ] && [ -z "$size$whole" ] && ! grep -q '^HTTP/[23]' "$work/headers"; then
        fail "$exit_changed" "the server no longer says where it ends"
    fi
}

check_digest() {
    actual=$("${algorithm}sum" <"$body") || die 1 "needs ${algorithm}sum"
    actual=${actual%% *}
    [ "$actual" != "$digest" ] || return 0
    set -- "its $algorithm is $actual, not $digest"
    if [ -n "$by_content$probed" ] && ! grep -qiF -e "$digest" -e "$digest64" "$work/headers"; then
        fail "$exit_changed" "$1"
    else
        fail 1 "$1; the content or the stated digest is wrong"
    fi
}

# A file that is overwritten in place while it is sent arrives torn, under its old tag.
check_again() {
    request "$1" --head --output /dev/null
    read_length
    if [ "$status" != 000 ] && ! { among "$status" "200 203" && [ "${whole:-0}" != 0 ]; }; then
        request "$1" --range 0-0 --output /dev/full # Which stops a server that ignores the range.
    fi
    now=
    among "$status" "200 203 206" && same_resource && now=$(field "$header")
    if [ -z "$now" ] && [ -n "$unconfirmed" ]; then
        fail "$exit_changed" "it now leads to another address"
    elif [ "${now:-$validator}" != "$validator" ]; then
        fail "$exit_changed" "its $header moved during the download"
    fi
}

attempt() {
    # Without a validator or a digest, nothing would expose a bad splice.
    [ -n "$header$digest" ] && [ -z "$no_ranges" ] || rm -f "$body"
    kept=$(bytes)
    request "$1" --continue-at "$kept" --output "$body"
    case $effective in [Hh][Tt][Tt][Pp]*) ;; *) status=000 ;; esac

    if [ "$kept" != 0 ] && { among "$code" "33 36" || among "$status" "200 416"; }; then
        no_ranges=yes
        attempt "$1"
        return
    fi
    if among "$status" "200 203 204 206"; then
        if [ -n "$header" ] && ! check_reply "$1"; then
            rm -f "$body"
            return 1
        fi
    elif [ "$status" != 000 ] && among "$code" "0 22"; then
        [ "$code" = 22 ] || rm -f "$body"
        among "$status" "$transient_statuses" && set -- "$exit_transient" || set -- 1
        fail "$1" "the server answered $status"
        return
    elif [ -n "$header" ] && { [ "$code" = 0 ] || [ "$(bytes)" != "$kept" ]; }; then
        rm -f "$body"
        fail "$exit_changed" "it now leads to another address"
        return
    fi
    if [ "$code" != 0 ]; then
        among "$code" "$transient_exits" && set -- "$exit_transient" || set -- 1
        read -r cause <"$work/errors"
        fail "$1" "${cause:-curl ended with status $code}"
        return
    fi

    [ -f "$body" ] || : >"$body"
    if { [ "$status" = 000 ] || check_length; } && { [ -z "$digest" ] || check_digest; } &&
        { [ -z "$header" ] || check_again "$1"; }; then
        return 0
    fi
    [ "$verdict" = "$exit_transient" ] || rm -f "$body"
    return 1
}

retry_after() {
    seconds=$(field retry-after)
    case $seconds in
        '') seconds=0 ;;
        *[!0-9]*) seconds=$(date -d "$seconds" +%s 2>/dev/null) &&
            seconds=$((seconds - $(date +%s))) || seconds=0 ;;
        ???????*) seconds=999999 ;;
        *) seconds=$(printf %.0f "$seconds") ;;
    esac
    [ "$seconds" -gt 0 ] && echo "$seconds" || echo 0
}

# A validator holds only for the resource that gave it, and a redirect may pick another mirror
# each time. The URL itself comes second, for when a signed location has expired.
attempt_each() {
    if [ -n "$pinned" ]; then
        attempt "$pinned" && return
        [ "$(bytes)" -le "$best" ] && [ "$(retry_after)" = 0 ] || return
    fi
    attempt "$asked"
}

trap 'rm -rf "$work"' EXIT
trap 'exit "$exit_transient"' HUP INT TERM
rm -rf "$work"
mkdir "$work" 2>/dev/null || die 1 "cannot write beside $output"
# After a probe only its logins may be used: this node's own might get other bytes.
if [ -n "$probed" ]; then printf '%s\n' "$netrc"; else own_logins 2>/dev/null; fi >"$work/netrc"
printf '%s\n' "$clear_netrc" >"$work/clear_netrc"

no_ranges= unconfirmed= best=0 tries=0 began=$(date +%s)
until attempt_each; do
    [ "$verdict" = "$exit_transient" ] || die "$verdict" "$cause"
    if [ "$(bytes)" -gt "$best" ]; then
        best=$(bytes) tries=0 began=$(date +%s)
    fi
    pause=$(retry_after)
    tries=$((tries + 1)) patience=$((patience - pause)) began=$((began + pause))
    if [ "$tries" -gt 2 ] || [ "$patience" -lt 0 ] || [ $(($(date +%s) - began)) -gt 3 ]; then
        die "$verdict" "$cause"
    fi
    sleep $((pause > tries - 1 ? pause : tries - 1))
done
chmod "$mode" "$body" && mv -f "$body" "$output" || die 1 "cannot write $output"
