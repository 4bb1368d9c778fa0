"""The tabular network in plain PyTorch, with the weights of a fastcal model."""

import copy

import peers
import torch
import torch.nn.functional as F
from torch import nn


class Backbone(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear, self.projection = copy.deepcopy((features.linear, features.projection))

    def forward(self, x):
        return F.dropout(self.linear(x).relu() + self.projection(x), 0.5, self.training)


class Softmax(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.backbone = Backbone(model.backbone)
        self.hidden, self.output = copy.deepcopy((model.head.hidden[0], model.head.output))

    def forward(self, x, labels):
        hidden = F.dropout(self.hidden(self.backbone(x)).relu(), 0.5, self.training)
        return F.cross_entropy(self.output(hidden), labels)


def _joined(layer, embedding_part):
    joined = nn.Linear(layer.in_features + 2, layer.out_features)
    joined.weight.data = torch.cat([layer.weight, embedding_part.weight], 1).detach()
    joined.bias.data = layer.bias.detach().clone()
    return joined


class ReplicatedICALD(nn.Module):
    """Runs the whole network on a copy of the batch for each anchor."""

    def __init__(self, model):
        super().__init__()
        head = model.head
        self.backbone, self.embedding = Backbone(model.backbone), copy.deepcopy(head.embedding)
        self.hidden = _joined(head.hidden, head.anchor_to_hidden)
        self.output = _joined(head.output, head.anchor_to_output)

    def raw(self, features, anchors):
        embedding = self.embedding(anchors[:, None]).exp()
        hidden = self.hidden(torch.cat([features, embedding], 1)).relu()
        return self.output(torch.cat([F.dropout(hidden, 0.5, self.training), embedding], 1))

    def probs(self, features, anchors):
        theta, *logs = self.raw(features, anchors).chunk(3, 1)
        return peers.ald_probs(theta, *(x.clamp(-9, 10).exp() for x in logs))

    def forward(self, x, labels):
        likelihood = peers.ald_nll(self.raw(self.backbone(x), torch.ones(len(x))), labels)
        anchors = torch.rand(5).repeat(len(x))
        with torch.no_grad():
            copies = self.backbone(x.repeat_interleave(5, 0))
        return likelihood + 0.1 * (self.probs(copies, anchors).amax(1) - anchors).abs().mean()
