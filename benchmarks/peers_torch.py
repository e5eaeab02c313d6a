"""Training steps in PyTorch, as published recipes write them, or tuned."""

import copy

import torch
from torch import nn
from torch.nn import functional

from benchmarks.harness import machine
from benchmarks.torch_twin import from_description


def head(weights):
    first, second = (torch.tensor(kernel.T.copy()) for kernel in weights)
    layers = [nn.Linear(*first.shape[::-1], bias=False), nn.BatchNorm1d(len(first)), nn.ReLU()]
    layers.append(nn.Linear(*second.shape[::-1], bias=False))
    layers[0].weight.data, layers[-1].weight.data = first, second
    return nn.Sequential(*layers)


def tie_gradients(encoder):
    """A symmetric encoder's gradients are averaged over the four turns."""
    shared = [w for name, w in encoder.named_parameters() if not name.startswith("fc.")]
    for weight in shared:
        turned = weight.grad.clone()
        for _ in range(3):
            if turned.ndim == 4:
                turned = turned.rot90(1, (2, 3))
                turned = turned if weight is shared[0] else turned.roll(turned.shape[1] // 4, 1)
            turned = turned.roll(len(turned) // 4, 0)
            weight.grad += turned
        weight.grad /= 4


def build_step(job, tuned, device="cpu", compiled=False):
    """Tuned means channels-last, and bfloat16 where the device has it."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    bfloat16 = tuned and (device != "cpu" or any("bf16" in name for name in machine()["features"]))
    x = torch.tensor(job.images, device=device).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    labels = torch.tensor(job.labels, device=device)
    model = encoder = from_description(job.description).to(device, memory_format=layout)
    if job.work == "byol":
        model = nn.Sequential(model, *map(head, job.heads)).to(device)
        target = copy.deepcopy(model[:2]).train().requires_grad_(False)
        target = torch.compile(target, disable=not compiled)
        followed = list(target.parameters())
    weights = list(model.parameters())
    optimizer = torch.optim.Adam(weights, job.rate, fused=device != "cpu" or None)
    model = torch.compile(model, disable=not compiled)

    def attack(loss_of, clean):
        model.eval()
        if compiled:  # or its backward pass would compute the weights' gradients too
            model.requires_grad_(False)
        size = job.epsilon * min(1, 2.5 / job.attack_steps)
        found = (clean + torch.empty_like(clean).uniform_(-job.epsilon, job.epsilon)).clamp(0, 1)
        for _ in range(job.attack_steps):
            found.requires_grad_()
            (gradient,) = torch.autograd.grad(loss_of(found), found)
            delta = (found.detach() + size * gradient.sign() - clean).clamp(
                -job.epsilon, job.epsilon
            )
            found = (clean + delta).clamp(0, 1)
        model.train()
        if compiled:
            model.requires_grad_(True)
        return found

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            if job.work == "byol":
                clean = torch.cat([x, x.flip(2, 3)])
                goals = target(clean).roll(len(x), 0)

                def loss_of(images):
                    return 2 * (2 - 2 * functional.cosine_similarity(model(images), goals)).mean()
            else:
                clean = x

                def loss_of(images):
                    return functional.cross_entropy(model(images), labels)

            loss = loss_of(attack(loss_of, clean))
        optimizer.zero_grad()
        loss.backward()
        if encoder.turns > 1:
            tie_gradients(encoder)
        optimizer.step()
        if job.work == "byol":
            with torch.no_grad():
                torch._foreach_lerp_(followed, weights[: len(followed)], 0.01)
        return loss.item()

    return step
