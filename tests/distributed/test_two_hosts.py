"""Training across two network namespaces, joined by a virtual cable."""

import re
import sys

import pytest

import rushlight
from tests.distributed.ranks import LAUNCH, in_own_network, run, running, same, script, succeeded

TRAINING = """
import torch.distributed.checkpoint as dcp
from torch.distributed.optim import ZeroRedundancyOptimizer

folder, fatal_step = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
rank, attempt = dist.get_rank(), int(os.environ["TORCHELASTIC_RESTART_COUNT"])
layers = torch.nn.Linear(64, 2048), torch.nn.SyncBatchNorm(2048), torch.nn.Linear(2048, 64)
torch.manual_seed(0)
for layer in layers:
    layer.reset_parameters()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.01)
state = {"model": model, "optimizer": optimizer, "step": 0}
if os.path.exists(f"{folder}/checkpoint.json"):
    dcp.load(state, checkpoint_id=folder)
os.write(1, f"rank {rank} starts at step {state['step']}\\n".encode())
for step in range(state["step"], 8):
    inputs = torch.randn(4, 8, 64, generator=torch.Generator().manual_seed(step))[rank]
    optimizer.zero_grad()
    (model(inputs) - inputs).square().mean().backward()
    if (rank, step, attempt) == (3, fatal_step, 0):
        os.kill(os.getpid(), signal.SIGKILL)
    optimizer.step()
    if step % 3 == 2:
        dcp.save(state | {"step": step + 1}, checkpoint_id=folder)
if rank == 0:
    torch.save(model.state_dict(), f"{folder}.pt")
"""

# Each host has shared memory of its own, so whatever passes between them takes the cable.
TWO_HOSTS = """
mount -t tmpfs none /run
ip netns add a
ip netns add b
ip link add name cable netns a type veth peer name cable netns b
start() {
  host=$1 number=$2
  shift 2
  ip netns exec $host unshare --ipc sh -ec '
    mount -t tmpfs none /dev/shm
    ip address add 10.0.0.$(($0 + 1))/24 dev cable
    ip link set lo up
    ip link set cable up
    until grep -q up /sys/class/net/cable/operstate; do sleep 0.1; done
    PET_NODE_RANK=$0 exec "$@"' $number "$@"
}
start b 1 "$@" &
start a 0 "$@"
wait $!
echo sent $(ip netns exec a cat /sys/class/net/cable/statistics/tx_bytes)
"""


@pytest.mark.slow
def test_a_killed_job_resumes_and_reaches_the_same_weights(tmp_path):
    program = script(tmp_path, TRAINING)
    flags = "--nnodes=2", "--nproc-per-node=2", "--master-addr=10.0.0.1", "--max-restarts=1"
    hosts = *in_own_network(), "sh", "-ec", TWO_HOSTS, sys.executable
    broken = run(*hosts, *LAUNCH, *flags, program, tmp_path / "broken", 4)
    starts = re.findall(r"starts at step (\d)", succeeded(broken))
    assert sorted(starts) == ["0"] * 4 + ["3"] * 4, broken.stderr
    assert broken.stderr.count("rank 3 was killed by SIGKILL") == 2 and not running(program)
    assert int(re.findall(r"sent (\d+)", broken.stdout)[0]) > 8 * 2 * 64 * 2048 * 4

    succeeded(run(*LAUNCH, "--nproc-per-node=4", program, tmp_path / "whole", -1))
    same(rushlight.load(tmp_path / "broken.pt"), rushlight.load(tmp_path / "whole.pt"))
