"""`vinecache serve` and `vinecache stop`"""

import json
import os
from contextlib import closing

import click

from vinecache.service import daemon
from vinecache.service.listening import LOOPBACK
from vinecache.settings import cache_dir

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option("--host", default=LOOPBACK, show_default=True, help="0.0.0.0 is every interface.")
@click.option("--port", type=_PORT, default=0, help="The default is any free port.")
@click.option("--tls-key", metavar="FILE", help="An unencrypted PEM key.")
@click.option("--tls-cert", metavar="FILE", help="Its certificate, which may be self-signed.")
@click.option(
    "--status-host",
    default=LOOPBACK,
    show_default=True,
    help="Beyond loopback, the status page is open to all who reach it.",
)
@click.option("--status-port", type=_PORT, default=0, help="The default is any free port.")
@click.option("--detach", is_flag=True, help="Run in the background.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")
def serve(
    host: str,
    port: int,
    tls_key: str | None,
    tls_cert: str | None,
    status_host: str,
    status_port: int,
    detach: bool,
    as_json: bool,
) -> None:
    """Run the daemon, which serves what you publish and watches directories.

    \b
    Example:
      vinecache serve --detach --host 0.0.0.0 --port 9200
    """
    if bool(tls_key) != bool(tls_cert):
        raise click.UsageError("--tls-key and --tls-cert go together")
    if not host or not status_host:  # As from an unset variable: it must not mean "everywhere".
        raise click.UsageError("a host cannot be empty")
    tls = (os.path.abspath(tls_key), os.path.abspath(tls_cert)) if tls_key and tls_cert else None
    options = daemon.Options(host, port, tls, status_host, status_port)

    def announce(info: daemon.Info) -> None:
        if as_json:
            click.echo(json.dumps(info._asdict()))
        else:
            click.echo(f"serving  {info.url} (pid {info.pid})")
            click.echo(f"status   {info.status_url}")
            click.echo(b"ticket   " + os.fsencode(info.ticket))

    if detach:
        announce(daemon.start(cache_dir(), options))
    else:
        from vinecache.service.daemon_main import run

        run(cache_dir(), options, announce)


@click.command()
def stop() -> None:
    """Stop this host's daemon, and wait until it has gone. It is no error if none runs.

    \b
    Example:
      vinecache stop
    """
    running = daemon.connect(cache_dir())
    if running is None:
        click.echo("no daemon is running", err=True)
        return
    with closing(running):
        running.stop()
