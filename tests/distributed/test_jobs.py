"""Every way to start a job, and how one ends when a rank fails."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from rushlight import cli
from tests.distributed.ranks import (
    LAUNCH,
    ROOT,
    free_port,
    in_own_network,
    outcome,
    run,
    run_by_hand,
    run_each,
    running,
    script,
    started,
    succeeded,
)

PYTHON = [sys.executable, "-m", "rushlight"]
REPORT = """
def report():
    dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
    os.write(1, f"{dist.get_rank()} of {dist.get_world_size()}: {total}\\n".encode())
"""
PLAIN = REPORT + "dist.init_process_group('gloo')\nreport()\n"
DIE_BUT_LEAVE_A_CHILD = """if os.fork() == 0:
        os.closerange(1, 3)
        for _ in range(3000):
            time.sleep(0.1 * os.path.exists(__file__))
    os._exit(1)"""


def reports(size):
    return [f"{rank} of {size}: {size * (size + 1) // 2}" for rank in range(size)]


def lines_of(*results):
    return sorted(line for result in results for line in succeeded(result).splitlines())


def test_launched_ranks_may_choose_another_master_port(tmp_path):
    program = script(tmp_path, f"os.environ['MASTER_PORT'] = '{free_port()}'\n" + PLAIN)
    assert lines_of(run(*LAUNCH, "--nproc-per-node=2", program)) == reports(2)


def test_the_launcher_sets_torchruns_variables_and_divides_the_cores(tmp_path):
    script(
        tmp_path,
        """
        import json, subprocess
        dist.init_process_group()
        sockets = subprocess.run(["ss", "-Hltunp"], capture_output=True, text=True).stdout
        own = {
            "listens": f"pid={os.getpid()}," in sockets,
            "shared": [line for line in open("/proc/self/maps") if line.endswith("_0\\n")],
            "cpus": [*os.sched_getaffinity(0)],
            "threads": torch.get_num_threads(),
            "arguments": sys.argv[1:],
            **os.environ,
        }
        dist.gather_object(own, everyone := [None] * 2 if dist.get_rank() == 0 else None)
        if everyone:
            print(json.dumps(everyone))
        """,
    )
    command = *PYTHON, "-m", "torch.distributed.run", "--nproc_per_node=2", "--rdzv-id=job"
    result = run("env", "-C", tmp_path, *command, "-m", "program", "--tee", "a b")
    first, second = json.loads(succeeded(result))
    expected = dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], "1")
    expected |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], "2")
    expected |= {"GROUP_RANK": "0", "MASTER_ADDR": "127.0.0.1", "TORCHELASTIC_RUN_ID": "job"}
    expected |= {"arguments": ["--tee", "a b"], "listens": False, "shared": []}
    assert {name: second[name] for name in expected} == expected
    assert "PMI_FD" not in second and "UCX_TLS" not in second
    if len(os.sched_getaffinity(0)) > 1:
        assert not set(first["cpus"]) & set(second["cpus"])
        assert second["threads"] <= len(second["cpus"])


def test_spawn_and_fork_meet_by_tcp_file_and_a_users_store_in_turn(tmp_path):
    program = script(
        tmp_path,
        REPORT
        + """
class Mine(dist.Store):
    def __init__(self, inner):
        self.set, self.get, self.add = inner.set, inner.get, inner.add

def main(rank, path, port):
    place = {"rank": rank, "world_size": 2}
    ways = [
        lambda: {"init_method": f"tcp://localhost:{port}", **place},
        lambda: {"init_method": f"file://{path}?rank={1 - rank}&world_size=2"},
        lambda: {"store": Mine(dist.FileStore(path + "2", 2)), **place},
    ]
    for way in [lambda: {"rank": 0, "world_size": 1}, *ways[:: int(sys.argv[3])], *ways[:2]]:
        dist.init_process_group("gloo", **way())
        report()
        dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, sys.argv[1:3], 2, start_method=sys.argv[4])
""",
    )
    for order, method in [(1, "spawn"), (-1, "fork")]:
        result = run(*PYTHON, program, tmp_path / method, free_port(), order, method)
        assert lines_of(result) == sorted(reports(1) * 2 + reports(2) * 5)
        assert not (tmp_path / method).exists()


def test_mpiexec(tmp_path):
    mpiexec = [*in_own_network(), Path(sys.executable).with_name("mpiexec"), "-n", 2]
    assert lines_of(run(*mpiexec, *PYTHON, script(tmp_path, PLAIN))) == reports(2)
    program = script(tmp_path, PLAIN + "assert dist.get_rank() == 0, 'oops'\nreport()")
    result = run(*mpiexec, *PYTHON, program)
    assert result.returncode != 0 and "oops" in result.stderr and not running(program)


def test_slurms_variables(tmp_path):
    slurm = {"SLURM_NTASKS": 2, "SLURM_STEP_NODELIST": "127.0.0.[3-4]", "MASTER_PORT": free_port()}
    command = [*PYTHON, script(tmp_path, PLAIN)]
    results = run_each([(command, slurm | {"SLURM_PROCID": rank}) for rank in range(2)])
    assert lines_of(*results) == reports(2)


def test_a_missing_library_names_the_extra_and_one_rank_needs_none(tmp_path):
    program, absent = script(tmp_path, PLAIN), {"RUSHLIGHT_MPI_LIBRARY": tmp_path / "libmpi.so"}
    assert lines_of(*run_by_hand(program, 1, **absent)) == reports(1)
    for result in run_by_hand(program, 2, **absent):
        assert result.returncode == 1 and "rushlight[distributed]" in result.stderr


def test_ranks_that_disagree_on_the_worlds_size(tmp_path):
    command, port = [*PYTHON, script(tmp_path, PLAIN)], free_port()
    places = [{"RANK": rank, "WORLD_SIZE": 2 + rank, "MASTER_PORT": port} for rank in range(2)]
    for result in run_each([(command, place) for place in places]):
        assert re.search("rank . has a world of size ., but rank . one of", result.stderr)


@pytest.mark.parametrize(
    ("victim", "mishap", "words"),
    [
        (2, "os.kill(os.getpid(), signal.SIGKILL)", "rank 2 died"),
        (0, DIE_BUT_LEAVE_A_CHILD, "rank 0 died"),
        (1, "1 / 0", "rank 1 failed with ZeroDivisionError"),
        (1, "sys.exit()", "rank 1 has ended without making this call"),
    ],
)
def test_the_others_name_a_rank_that_has_gone(tmp_path, victim, mishap, words):
    program = script(tmp_path, f"{PLAIN}if dist.get_rank() == {victim}:\n    {mishap}\nreport()")
    results = run_by_hand(program, 3)
    program.unlink()
    for rank, result in enumerate(results):
        assert rank == victim or (result.returncode == 1 and words in result.stderr), result.stderr


def test_a_rank_that_dies_in_the_middle_of_a_transfer(tmp_path):
    program = script(
        tmp_path,
        """
        dist.init_process_group()
        work = dist.all_reduce(large := torch.ones(3, 5_000_000), async_op=True)
        while dist.get_rank() == 1:
            if large[0, 0] == 3:
                os._exit(1)
        work.wait()
        dist.barrier()
        """,
    )
    for result in run_by_hand(program, 3)[::2]:
        assert result.returncode == 1 and re.search("rank 1 died|reach rank 1", result.stderr)


@pytest.mark.slow
def test_a_rank_may_end_long_before_the_others(tmp_path):
    program = script(
        tmp_path,
        f"""{PLAIN}
pair = dist.new_group([1, 2])
if dist.get_rank() > 0:
    time.sleep(3 * dist.get_rank() - 2)
    dist.barrier(pair)
""",
    )
    assert lines_of(*run_by_hand(program, 3)) == reports(3)


def test_a_stuck_rank_is_named_and_ends_too(tmp_path):
    program = script(
        tmp_path,
        """
        dist.init_process_group()
        dist.group.WORLD.set_timeout(timedelta(seconds=1))
        time.sleep(1000 * dist.get_rank())
        dist.barrier()
        """,
    )
    waiting, stuck = run_by_hand(program, 2)
    assert "timed out after 1 s waiting for rank 1 in barrier" in waiting.stderr
    assert stuck.returncode == 1 and "rank 1 is stuck" in stuck.stderr


def test_the_launcher_restarts_a_failed_job_and_leaves_nothing_behind(tmp_path):
    program = script(
        tmp_path,
        f"""{PLAIN}
import subprocess
from torch.distributed.elastic.multiprocessing.errors import record
subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(1000)", __file__])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.barrier()
if dist.get_rank() == 0:
    os.kill(os.getpid(), signal.SIGSTOP)
record(lambda: {{}}["attempt " + os.environ["TORCHELASTIC_RESTART_COUNT"]])()
""",
    )
    result = run(
        *LAUNCH, "--nproc-per-node=2", "--max-restarts=1", "--shutdown-timeout=0.2", program
    )
    assert result.returncode == 1 and sorted(result.stdout.splitlines()) == sorted(reports(2) * 2)
    assert "rank 1 exited with code 1 (KeyError: 'attempt 0'); restart 1 of 1" in result.stderr
    assert result.stderr.endswith("(KeyError: 'attempt 1')\n") and not running(program)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_ranks_end_with_their_launcher(tmp_path, number):
    program = script(tmp_path, PLAIN + "dist.recv(torch.empty(1))")
    with started(*LAUNCH, "--nproc-per-node=2", program) as launcher:
        for _ in range(2):
            launcher.stdout.readline()
        launcher.send_signal(number)
        result = outcome(launcher)
    assert result.returncode == {signal.SIGINT: 130}.get(number, -number) and not running(program)
    assert ("KeyboardInterrupt" in result.stderr) == (number == signal.SIGINT)


def test_logs_and_programs_that_are_not_python(tmp_path):
    options = "--nproc-per-node=3", "--tee=0:1,2:1", "-r", "1:3", "--local-ranks-filter=0,1"
    shell = "--no-python", "sh", "-c", "echo out $RANK; echo error $RANK >&2"
    result = run(*LAUNCH, *options, "--log-dir", tmp_path, *shell)
    assert lines_of(result) == ["[default0]:out 0"]
    assert re.findall("error .", result.stderr) == ["error 0"]
    logs = sorted(path.read_text() for path in tmp_path.glob("*/attempt_0/*/*.log"))
    assert logs == ["error 1\n", "error 2\n", "out 0\n", "out 1\n", "out 2\n"]


def test_the_older_launcher_passes_the_local_rank():
    launcher = *PYTHON, "-m", "torch.distributed.launch", "--nproc_per_node=2", "--no_python"
    assert lines_of(run(*launcher, "echo", "a")) == ["--local-rank=0 a", "--local-rank=1 a"]
    assert lines_of(run(*launcher, "--use_env", "echo", "a")) == ["a", "a"]


@pytest.mark.slow
def test_launchers_number_their_hosts_and_go_on_without_one_that_dies():
    shell = "echo $RANK/$WORLD_SIZE; [ $WORLD_SIZE = 2 ] || exec sleep 1000"
    command = [*LAUNCH, "--nnodes=1:2", "--rdzv-backend=c10d", "--max-restarts=1"]
    command += [f"--rdzv-endpoint=127.0.0.1:{free_port()}"]
    first = "--rdzv-conf=is_host=1,last_call_timeout=3", "--nproc-per-node=2"
    with (
        started(*command, "--rdzv-conf=is_host=0", "--no-python", "sh", "-c", shell) as other,
        started(*command, *first, "--no-python", "sh", "-c", shell) as host,
    ):
        assert other.stdout.readline() == "2/3\n"
        other.kill()
        result = outcome(host)
    assert {"0/2", "1/2"} <= set(lines_of(result)) and "node 1 has gone" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--nproc-per-node=gpu", "--nproc-per-node takes"),
        ("--nnodes=3:2", "--nnodes takes"),
        ("--nnodes=2 --node-rank=2", "no --node-rank 2"),
        ("--rdzv-backend=etcd", "static or c10d"),
        ("--tee=4", "--tee takes"),
        ("--rdzv-conf=join_timeout", "KEY=VALUE"),
        ("--standalone", "there is no script"),
    ],
)
def test_bad_flags(capsys, flags, words):
    assert cli.main(["launch", *flags.split(), "absent.py"]) == 2
    assert words in capsys.readouterr().err


def test_the_gpt_on_two_ranks_follows_one_process():
    def losses(*launcher):
        flags = "--steps=5", "--write=2", "--print-losses"
        output = succeeded(run(*launcher, ROOT / "examples" / "gpt.py", *flags))
        (line,) = re.findall("^Losses:(.*)", output, re.MULTILINE)
        return [float(word) for word in line.split()]

    assert losses(*LAUNCH, "--nproc-per-node=2") == pytest.approx(losses(*PYTHON), abs=1e-5)


def test_the_manuals_program_resumes_at_another_size(tmp_path):
    page = (ROOT / "docs" / "scaling.md").read_text()
    (program,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    for ranks, epochs, expected in [(2, 2, [0, 1]), (1, 3, [2])]:
        path = script(tmp_path, program.replace('"epoch"], 3)', f'"epoch"], {epochs})'))
        result = run("env", "-C", tmp_path, *LAUNCH, f"--nproc-per-node={ranks}", path)
        assert lines_of(result) == [f"finished epoch {epoch}" for epoch in expected]
