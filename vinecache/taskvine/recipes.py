"""The minitasks behind `declare_untar` and its kin."""

import os
from shlex import quote

from vinecache.taskvine.file import File
from vinecache.taskvine.plan import Plan, mount

OUTPUT = "output"
_EXTRACT = f"mkdir {OUTPUT} && tar xf input -C {OUTPUT}"


def _plan(command: str, inputs: dict[str, File | None], context: File | None = None) -> Plan:
    plan = Plan(command)
    plan.inputs = [mount(file, name) for name, file in inputs.items() if file is not None]
    if context is not None:
        plan.add_context(context)
    return plan


def untar(tarball: File) -> Plan:
    return _plan(_EXTRACT, {"input": tarball})


def poncho(package: File) -> Plan:
    """Entering the environment once proves that it works before it is kept."""
    return _plan(f"{_EXTRACT} && {OUTPUT}/bin/run_in_env", {"input": package})


def starch(archive: File) -> Plan:
    return _plan(f"SFX_DIR={OUTPUT} SFX_EXTRACT_ONLY=1 sh ./input", {"input": archive})


def xrootd(source: str, proxy: File | None, context: File | None) -> Plan:
    plan = _plan(f"xrdcp {_operand(source)} {OUTPUT}", {"proxy.pem": proxy}, context)
    if proxy is not None:
        plan.set_variable("X509_USER_PROXY", "proxy.pem")
    return plan


def default_proxy() -> str | None:
    """Where grid tools leave the user's X.509 proxy."""
    usual = os.path.join(os.environ.get("TMPDIR", "/tmp"), f"x509up_u{os.getuid()}")
    return os.environ.get("X509_USER_PROXY") or (usual if os.access(usual, os.R_OK) else None)


def chirp(server: str, source: str, ticket: File | None, context: File | None) -> Plan:
    login = "--auth=ticket --tickets=ticket " if ticket is not None else ""
    command = f"chirp_get {login}{_operand(server)} {_operand(source)} {OUTPUT}"
    return _plan(command, {"ticket": ticket}, context)


def _operand(text: str) -> str:
    return quote(f"./{text}" if text.startswith("-") else text)
