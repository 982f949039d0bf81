"""How origins are asked: the same by the probe, the download and the shell script."""

HEADERS = {
    "User-Agent": "vinecache",  # One for all, since content may vary with it.
    "Accept": "*/*",
    "Accept-Encoding": "identity",
    "Cache-Control": "max-age=0",  # A proxy may use its copy, after asking the origin.
}
TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524)
MAX_REDIRECTS = 20
CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
CONNECTIONS = 32
