"""`rushlight launch`: runs a program on several ranks, with torchrun's flags and variables."""

import argparse
import os
import re
import signal
import sys
from typing import Any
from urllib.parse import urlsplit

import rushlight
from rushlight.distributed._agent import Agent, Job
from rushlight.distributed._errors import DistError
from rushlight.distributed._rendezvous import DEFAULT_PORT
from rushlight.distributed._tcp_store import LOOPBACK
from rushlight.distributed.elastic.multiprocessing.api import SignalException
from rushlight.distributed.elastic.multiprocessing.errors import ChildFailedError

_DEFAULT_ENDPOINT_PORT = 29400
_STREAMS = "1 for stdout, 2 for stderr, 3 for both; or by local rank, as in 0:1,1:3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def option(name: str, default: Any, about: str, *short: str, kind: Any = str) -> None:
        """Spelt with dashes or underscores, or set by a variable such as PET_NPROC_PER_NODE."""
        names = dict.fromkeys([*short, f"--{name}", f"--{name.replace('-', '_')}"])
        given = os.environ.get(f"PET_{name.replace('-', '_').upper()}")
        if default is False:
            parser.add_argument(
                *names, action="store_true", default=given not in (None, "0"), help=about
            )
        else:
            parser.add_argument(
                *names, type=kind, default=given or default, help=about, metavar="X"
            )

    option("nproc-per-node", "1", "the ranks on this host, or `auto` for one to a core")
    option("nnodes", "1", "the number of hosts, or FEWEST:MOST")
    option("node-rank", 0, "this host's number", kind=int)
    option("master-addr", LOOPBACK, "the address on which host 0 listens")
    option("master-port", None, "its port: 29500, or any free one for a single host", kind=int)
    option("standalone", False, "one host, on a free port of the loopback address")
    option("rdzv-backend", "static", "`c10d` numbers the hosts as they come")
    option("rdzv-endpoint", "", "HOST[:PORT], in place of the master's address")
    option("rdzv-id", "none", "the job's name")
    option("rdzv-conf", "", "join_timeout=600,last_call_timeout=30,is_host=0 or 1")
    option("max-restarts", 0, "how often to start a failed job again", kind=int)
    option("monitor-interval", 0.1, "the seconds between looks at the ranks", kind=float)
    option("shutdown-timeout", 10.0, "the seconds that a rank has to obey a signal", kind=float)
    option("signals-to-handle", "SIGTERM,SIGINT,SIGHUP,SIGQUIT", "passed on, and end the job")
    option("module", False, "run a module, as python -m does", "-m")
    option("no-python", False, "run an executable")
    option("log-dir", None, "where the ranks' logs go")
    option("redirects", "0", f"streams that go to logs: {_STREAMS}", "-r")
    option("tee", "0", "streams that go to logs, and are shown with a prefix", "-t")
    option("local-ranks-filter", "", "show only these ranks' output, as in 0,1")
    option("role", "default", "the prefix's name")
    option("run-path", False, "no effect: every rank is a new interpreter")
    option("start-method", "spawn", "no effect, likewise")
    option("local-addr", None, "no effect: hosts need only the master's address")
    parser.add_argument("training_script", metavar="script")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, help="the script's own")


def _pairs(text: str, separator: str, flag: str) -> dict[str, str]:
    if not all(separator in part for part in text.split(",") if part):
        raise ValueError(f"{flag} takes KEY{separator}VALUE pairs with commas, but got {text!r}")
    return dict(part.strip().split(separator, 1) for part in text.split(",") if part)


def _streams(text: str, ranks: int, flag: str) -> list[int]:
    if not re.fullmatch(r"[0-3]|\d+:[0-3](,\d+:[0-3])*", text):
        raise ValueError(f"{flag} takes {_STREAMS}, but got {text!r}")
    by_rank = _pairs(text, ":", flag) if ":" in text else {}
    return [int(by_rank.get(str(rank), 0) if by_rank else text) for rank in range(ranks)]


def _command(arguments: argparse.Namespace) -> list[str]:
    program = [arguments.training_script, *arguments.training_script_args]
    if arguments.no_python and arguments.module:
        raise ValueError("--no-python and --module exclude each other")
    if arguments.no_python:
        return program
    if not arguments.module and not os.path.exists(program[0]):
        raise ValueError(f"there is no script {program[0]!r}")
    return [sys.executable, "-u", "-m", "rushlight", *["-m"] * arguments.module, *program]


def job_from(arguments: argparse.Namespace) -> Job:
    ranks, hosts = (
        str(arguments.nproc_per_node),
        "1" if arguments.standalone else str(arguments.nnodes),
    )
    ranks = str(rushlight.get_num_threads()) if ranks in ("auto", "cpu") else ranks
    if not re.fullmatch(r"[1-9]\d{0,3}", ranks):
        raise ValueError(f"--nproc-per-node takes 1 to 9999, `auto` or `cpu`, but got {ranks!r}")
    bounds = [int(n) for n in hosts.split(":")] if re.fullmatch(r"\d+(:\d+)?", hosts) else [0]
    if not 0 < bounds[0] <= bounds[-1]:
        raise ValueError(f"--nnodes takes a number or FEWEST:MOST, but got {hosts!r}")
    if arguments.rdzv_backend not in ("static", "c10d"):
        raise ValueError(f"--rdzv-backend is static or c10d, but got {arguments.rdzv_backend!r}")
    is_static, is_alone = arguments.rdzv_backend == "static", bounds[-1] == 1
    if is_static and not 0 <= arguments.node_rank < bounds[-1]:
        raise ValueError(f"there is no --node-rank {arguments.node_rank} among {hosts} hosts")
    if arguments.max_restarts < 0 or not arguments.monitor_interval > 0:
        raise ValueError(
            "--max-restarts cannot be negative, and --monitor-interval must be positive"
        )

    address, port = arguments.master_addr, arguments.master_port
    if arguments.standalone:
        address, port = LOOPBACK, 0
    elif arguments.rdzv_endpoint:
        endpoint = urlsplit(f"//{arguments.rdzv_endpoint}")
        address, port = endpoint.hostname, endpoint.port
    if port is None:
        port = 0 if is_alone else DEFAULT_PORT if is_static else _DEFAULT_ENDPOINT_PORT
    settings = _pairs(arguments.rdzv_conf, "=", "--rdzv-conf")
    serves = arguments.node_rank == 0 if is_static else True if is_alone else None
    if "is_host" in settings:
        serves = settings["is_host"].lower() in ("1", "true", "yes")

    count, shown_ranks = int(ranks), arguments.local_ranks_filter.replace(",", " ").split()
    teed = _streams(str(arguments.tee), count, "--tee")
    redirected = _streams(str(arguments.redirects), count, "--redirects")
    hidden = [3 * bool(shown_ranks and str(rank) not in shown_ranks) for rank in range(count)]
    names = arguments.signals_to_handle.replace(",", " ").split()
    if unknown := [name for name in names if name not in signal.Signals.__members__]:
        raise ValueError(f"there is no signal {unknown[0]!r}")
    command, uses_env = _command(arguments), getattr(arguments, "use_env", True)
    return Job(
        command=command,
        local_rank_at=None if uses_env else len(command) - len(arguments.training_script_args),
        name=arguments.rdzv_id,
        role=arguments.role,
        ranks_here=count,
        fewest_hosts=bounds[0],
        most_hosts=bounds[-1],
        host_number=arguments.node_rank if is_static else None,
        address=address,
        port=port,
        serves=serves,
        join_seconds=float(settings.get("join_timeout", settings.get("timeout", 600))),
        last_call_seconds=float(settings.get("last_call_timeout", 30)),
        restarts=arguments.max_restarts,
        poll_seconds=arguments.monitor_interval,
        shutdown_seconds=arguments.shutdown_timeout,
        signals=[signal.Signals[name] for name in names],
        log_folder=arguments.log_dir,
        logged=[a | b | c for a, b, c in zip(teed, redirected, hidden, strict=True)],
        shown=[tee & ~hide for tee, hide in zip(teed, hidden, strict=True)],
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        Agent(job_from(arguments)).run()
    except (ChildFailedError, DistError, OSError, SignalException, ValueError) as error:
        print(f"rushlight launch: {error}", file=sys.stderr)
        if isinstance(error, SignalException):
            return 128 + error.sigval
        return 2 if isinstance(error, ValueError) else 1
    return 0
