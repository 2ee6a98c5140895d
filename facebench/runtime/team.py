"""The processes that train one model together, and what they tell each other."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from facebench.errors import FacebenchError

Result = TypeVar("Result")

# The others wait this long while the leader validates, or reads a large pack for the first time.
PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class Team:
    """Every method but `share` must be called by all its processes, in the same order."""

    rank: int = 0
    size: int = 1
    control: Any = None  # a group on the CPU, so that asking it never waits for a GPU

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, count: int, rank: int | None = None) -> slice:
        """A process's part of `count` things. Parts differ by at most one."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor := tensor.clone(memory_format=torch.contiguous_format))
        return tensor

    def joined(self, own: Tensor, count: int) -> Tensor:
        """All `count` rows, from each process's share. Its gradient suits DistributedDataParallel's mean."""
        return own if self.size == 1 else _Joined.apply(own, count, self)

    def collected(self, own: Tensor, count: int) -> Tensor:
        """As `joined`, but on the leader's CPU alone. The others get their own share back."""
        own = own.detach().cpu().contiguous()
        if not self.leads:
            dist.send(own, 0, self.control)
            return own
        whole = own.new_empty((count, *own.shape[1:]))
        whole[self.share(count)] = own
        for rank in range(1, self.size):
            dist.recv(whole[self.share(count, rank)], rank, self.control)
        return whole

    def any(self, *flags: bool) -> list[bool]:
        if self.size == 1:
            return list(flags)
        dist.all_reduce(votes := torch.tensor(flags, dtype=torch.int32), group=self.control)
        return (votes > 0).tolist()

    def everyones(self, value: Result) -> list[Result]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.control)
        return values

    def from_leader(self, action: Callable[[], Result]) -> Result:
        """The leader acts while the others wait. All get its result, or its error."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = action()
            except (FacebenchError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self.control)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]


ALONE = Team()


class _Joined(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, count: int, team: Team) -> Tensor:
        ctx.rows, ctx.size = team.share(count), team.size
        whole = own.new_zeros((count, *own.shape[1:]))
        whole[ctx.rows] = own
        return team.sum(whole)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[ctx.rows] * ctx.size, None, None


def joins_a_team(node: torch.autograd.graph.Node) -> bool:
    return node.name() == f"{_Joined.__name__}Backward"


@dataclass(frozen=True)
class Seat:
    """A process's place in a team that is yet to meet."""

    rank: int
    size: int
    local_rank: int  # on its machine
    meeting: str  # torch.distributed's init_method

    @classmethod
    def from_torchrun(cls) -> "Seat | None":
        if int(os.environ.get("WORLD_SIZE", "1")) < 2 or not {"RANK", "LOCAL_RANK"} <= os.environ.keys():
            return None
        rank, size, local_rank = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        return cls(rank, size, local_rank, "env://")


@contextmanager
def seated(seat: Seat | None, device: torch.device) -> Iterator[Team]:
    if seat is None:
        yield ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if ours := not dist.is_initialized():
        backend = "nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, seat.meeting, rank=seat.rank, world_size=seat.size)
    try:
        yield Team(seat.rank, seat.size, dist.new_group(timeout=PATIENCE, backend="gloo"))
    except BaseException:
        if ours and device.type == "cpu":  # NCCL would wait for the others, who wait for this one
            dist.destroy_process_group()
        raise
    # torchrun's group stays, as a second one cannot meet in the same place.
    if ours and seat.meeting != "env://":
        dist.destroy_process_group()
    elif ours:
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
