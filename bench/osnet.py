"""The OSNet architecture (Zhou and others, 2019), at width 0.25 by default."""

from torch import Tensor, nn


def _conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def _light_conv(channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(channels, channels, 1, bias=False),
        nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
    )


class OmniScaleBlock(nn.Module):
    """Four streams of rising depth, summed through one shared channel gate."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        hidden = outputs // 4
        self.reduce = nn.Sequential(*_conv(inputs, hidden), nn.ReLU())
        self.streams = nn.ModuleList(
            nn.Sequential(*(_light_conv(hidden) for _ in range(depth))) for depth in (1, 2, 3, 4)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(hidden, hidden // 16, 1),
            nn.ReLU(),
            nn.Conv2d(hidden // 16, hidden, 1),
            nn.Sigmoid(),
        )
        self.expand = nn.Sequential(*_conv(hidden, outputs))
        self.shortcut = nn.Sequential(*(_conv(inputs, outputs) if inputs != outputs else []))
        self.act = nn.ReLU()

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        scales = [stream(reduced) for stream in self.streams]
        first, *rest = (scale * self.gate(scale) for scale in scales)
        return self.act(self.expand(sum(rest, first)) + self.shortcut(x))


def osnet(widths: tuple[int, int, int, int] = (16, 64, 96, 128), features: int = 512) -> nn.Module:
    layers = [*_conv(3, widths[0], 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage in (1, 2, 3):
        width = widths[stage]
        layers += [OmniScaleBlock(widths[stage - 1], width), OmniScaleBlock(width, width)]
        layers += [*_conv(width, width), nn.ReLU()]
        layers.append(nn.AvgPool2d(2) if stage < 3 else nn.AdaptiveAvgPool2d(1))
    layers += [nn.Flatten(), nn.Linear(widths[3], features), nn.BatchNorm1d(features), nn.ReLU()]
    return nn.Sequential(*layers)
