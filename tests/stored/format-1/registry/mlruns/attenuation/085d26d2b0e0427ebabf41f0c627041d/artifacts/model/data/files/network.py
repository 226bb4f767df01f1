import torch


class Gain(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(gain))

    def forward(self, image):
        return torch.asinh((self.gain.detach() + 0 * self.gain) * torch.sinh(image))


def build(width):
    return Gain(1 + width / 1000)
