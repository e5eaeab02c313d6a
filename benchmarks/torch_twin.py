"""tfadv's ResNets in ordinary PyTorch, under timm's parameter names. Imports no TensorFlow."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck, pads_after, averages):
        super().__init__()
        self.pool = nn.Identity()
        if averages and stride > 1:
            self.pool, stride = nn.AvgPool2d(2, ceil_mode=True), 1
        plan = [(width, 3, stride), (width, 3, 1)]
        if bottleneck:
            plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
        self.depth, self.outputs = len(plan), plan[-1][0]
        # Keras's "same" pads a strided convolution on the far side only.
        self.pads_after = pads_after and stride > 1
        channels = inputs
        for i, (filters, taps, step) in enumerate(plan, 1):
            padding = 0 if self.pads_after and step > 1 else taps // 2
            setattr(self, f"conv{i}", nn.Conv2d(channels, filters, taps, step, padding, bias=False))
            setattr(self, f"bn{i}", nn.BatchNorm2d(filters))
            channels = filters
        self.downsample = nn.Identity()
        if stride > 1 or inputs != channels:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
            )

    def forward(self, x):
        x = self.pool(x)
        y = functional.pad(x, (0, 1, 0, 1)) if self.pads_after else x
        for i in range(1, self.depth + 1):
            y = getattr(self, f"bn{i}")(getattr(self, f"conv{i}")(y))
            y = y.relu_() if i < self.depth else y
        return (y + self.downsample(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, blocks, width, bottleneck, patch, symmetric, scale, offset, classes=0):
        super().__init__()
        self.register_buffer("scale", torch.tensor(scale).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("offset", torch.tensor(offset).view(1, -1, 1, 1), persistent=False)
        stem = (patch, patch, 0) if patch else (7, 2, 3)
        self.conv1, self.bn1 = (
            nn.Conv2d(len(scale), width, *stem, bias=False),
            nn.BatchNorm2d(width),
        )
        self.maxpool = nn.Identity() if patch else nn.MaxPool2d(3, 2, 1)
        self.features, self.stages = width, len(blocks)
        for stage, count in enumerate(blocks):
            layer = nn.Sequential()
            for block in range(count):
                stride = 2 if stage and not block else 1
                layer.append(
                    Block(self.features, width << stage, stride, bottleneck, bool(patch), symmetric)
                )
                self.features = layer[-1].outputs
            setattr(self, f"layer{stage + 1}", layer)
        self.turns = 4 if symmetric else 1
        self.features //= self.turns
        self.fc = nn.Linear(self.features, classes) if classes else nn.Identity()

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x * self.scale + self.offset)).relu_())
        for stage in range(self.stages):
            x = getattr(self, f"layer{stage + 1}")(x)
        return self.fc(x.mean((2, 3)).unflatten(1, (self.turns, -1)).sum(1))


def from_description(description):
    """Builds the network that `describe` saw."""
    model = ResNet(**description["shape"])
    state = {name: torch.tensor(value) for name, value in description["weights"].items()}
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert not unexpected and all("num_batches" in name for name in missing)
    return model.eval()
