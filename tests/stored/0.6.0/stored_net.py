from torch import nn


def net(dim):
    return nn.Sequential(nn.AvgPool2d(28), nn.Flatten(), nn.Linear(48, dim))
