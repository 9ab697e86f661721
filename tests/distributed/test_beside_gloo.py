"""One program gives the same answers on PyTorch with Gloo and on Rushlight."""

import json
import sys

import pytest

from tests.distributed.ranks import run_each, script, succeeded

PROGRAM = """
import json
from torch import nn

dist.init_process_group(init_method=sys.argv[1], rank=int(os.environ["RANK"]), world_size=2)
rank, seen = dist.get_rank(), {}
pair, alone = dist.new_group([1, 0]), dist.new_group([1])
seen["groups"] = [
    dist.get_backend(), dist.get_backend(pair), dist.get_backend_config(pair), dist.get_rank(pair),
    dist.get_rank(alone), dist.get_world_size(alone), dist.get_pg_count(), pair.group_name,
    dist.Backend("GLOO"), dist.ReduceOp.MAX == dist.ReduceOp.MAX, dist.is_torchelastic_launched(),
]

own = torch.tensor([1.0, 4.0]) + rank
parts, whole = [torch.zeros(2), torch.zeros(2)], torch.zeros(4)
seen["results"] = [dist.all_reduce(own), dist.broadcast(own, 1), dist.barrier()]
seen["futures"] = [
    [tensor.tolist() for tensor in work.get_future().wait()]
    for work in (
        dist.all_reduce(own * rank, dist.ReduceOp.AVG, async_op=True),
        dist.broadcast(own + rank, 1, async_op=True),
        dist.all_gather(parts, own - rank, async_op=True),
    )
]
dist.all_gather_into_tensor(whole, own * rank)
dist.all_reduce(marks := torch.tensor([True, rank == 0, False]))
seen["tensors"] = [whole.tolist(), marks.tolist(), dist.recv(own) if rank else dist.send(own, 1)]

torch.manual_seed(rank)
layers = nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).double())
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
with model.join():
    for step in range(3 + rank):
        optimizer.zero_grad()
        with model.no_sync():
            model(torch.rand(4, 3).double()).square().mean().backward()
        model(torch.rand(4, 3).double()).square().mean().backward()
        optimizer.step()
weights = torch.cat([parameter.flatten() for parameter in model.parameters()])
print(json.dumps([seen, weights.tolist()]))
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_answers_and_weights(tmp_path):
    def answers(name, *python):
        command = [sys.executable, *python, script(tmp_path, PROGRAM), f"file://{tmp_path}/{name}"]
        results = run_each([(command, {"RANK": r, "GLOO_SOCKET_IFNAME": "lo"}) for r in range(2)])
        return [json.loads(succeeded(result)) for result in results]

    for ours, theirs in zip(answers("ours", "-m", "rushlight"), answers("theirs"), strict=True):
        assert ours[0] == theirs[0]
        assert ours[1] == pytest.approx(theirs[1], abs=1e-6)
