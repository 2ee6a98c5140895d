"""One step of training, in one process or in a team."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from facebench.backbones import to_input
from facebench.losses import Loss
from facebench.runtime.team import Team
from facebench.training.acceleration import Acceleration
from facebench.training.augmentation import augment
from facebench.training.config import TrainConfig


class Stepper:
    """In a team, each process embeds its share of a batch, and all give the whole batch to the loss."""

    def __init__(
        self,
        config: TrainConfig,
        backbone: nn.Module,
        loss: Loss,
        optimizers: list[Optimizer],
        scaler: torch.amp.GradScaler,
        acceleration: Acceleration,
        team: Team,
        batch_size: int,
    ) -> None:
        self.config, self.backbone, self.loss, self.team = config, backbone, loss, team
        self.optimizers, self.scaler, self.acceleration = optimizers, scaler, acceleration
        self.part_size = batch_size // config.accumulate
        self.peaks = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
        self.parallel = DistributedDataParallel(backbone) if team.size > 1 else None
        net = backbone if self.parallel is None else self.parallel
        self.forward = torch.compile(net, dynamic=False) if acceleration.compiled else net

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        places = np.arange(self.part_size)
        if self.config.sampler == "pk":  # dealt out, or batch norm might see one person, and erase who it is
            places = np.argsort(places % self.team.size, kind="stable")
        return rows.reshape(-1, self.part_size)[:, places[self.team.share(self.part_size)]].ravel()

    def __call__(self, pixels: Tensor, labels: Tensor, step: int, rate: float, loss_sum: Tensor) -> None:
        """`rate` is the share of the peak learning rate. The loss is added to `loss_sum`."""
        config, team, autocast = self.config, self.team, self.acceleration.autocast
        for group, peak in self.peaks:
            group["lr"] = peak * rate
        # Seeding every step is what lets a resumed run equal an undisturbed one.
        self._seed(step, *[team.rank + 1] * (team.size > 1))
        images = augment(to_input(pixels), config.augment)
        images = images.contiguous(memory_format=self.acceleration.memory_format)
        parts = zip(images.chunk(config.accumulate), labels.chunk(config.accumulate), strict=True)
        for number, (part, its_labels) in enumerate(parts, 1):
            with self.parallel.no_sync() if self.parallel and number < config.accumulate else nullcontext():
                with autocast():
                    embeddings = self.forward(part)
                    if team.size > 1:
                        embeddings, its_labels = (
                            team.joined(t, self.part_size) for t in (embeddings, its_labels)
                        )
                        self._seed(step, 0, number)  # the loss draws alike in every process; dropout does not
                    value = self.loss(embeddings, its_labels) / config.accumulate
                self.scaler.scale(value).backward()
            if team.size > 1 and number < config.accumulate:
                self._seed(step, team.rank + 1, number)
            loss_sum += value.detach()

        if team.size > 1 and self.scaler.is_enabled():
            self._share_overflow()
        if config.clip:
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.backbone.parameters(), config.clip)
        with autocast():  # for Muon's matrix products
            for optimizer in self.optimizers:
                self.scaler.step(optimizer)
        self.scaler.update()
        self.backbone.zero_grad()
        self.loss.zero_grad()
        self.loss.after_step()

    def _share_overflow(self) -> None:
        """Or one shard's process alone would skip the step, and the copies of the backbone would part."""
        parameters = (p for group in self.optimizers[0].param_groups for p in group["params"])
        gradients = [p.grad for p in parameters if p.grad is not None]
        zero_or_nan = self.team.sum(torch.stack([(gradient * 0).sum() for gradient in gradients]).sum())
        next(gradient for gradient in gradients if not gradient.is_sparse).add_(zero_or_nan)

    def _seed(self, *numbers: int) -> None:
        torch.manual_seed(int(np.random.SeedSequence([self.config.seed, *numbers]).generate_state(1)[0]))
