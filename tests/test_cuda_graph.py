"""A whole training step, captured in a CUDA graph, against the same step run eagerly."""

import pytest
import torch
from support import forecasts

import fastcal

each_objective = pytest.mark.parametrize("objective", ["icald", "mmd", "nll"])


def make_model(objective, device):
    torch.manual_seed(0)
    kind = fastcal.nn.AnchoredHead if objective == "icald" else fastcal.nn.DistributionHead
    model = fastcal.nn.Classifier(fastcal.nn.ResidualFeatures(30, 128), kind(128, 10), objective)
    return model.to(device)


def make_batch(rows, device):
    labels = torch.randint(10, (rows,))
    labels[::9] = -100
    return torch.randn(rows, 30).to(device), labels.to(device)


def warm_step(model, batch):
    """A training step on `batch` that has run on the current stream, as capture requires."""
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for _ in range(3):
        step()
    return step


@each_objective
def test_loss_and_gradients_read_no_values(objective):
    # Reading one would stop a capture. On the meta device, which has none, it raises.
    model = make_model(objective, "meta")
    model(*make_batch(128, "meta")).backward()
    assert all(param.grad is not None for param in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("rows", [128, 1000, 2000])  # one block, many, and tensor cores
@each_objective
def test_replayed_steps_match_eager_ones(objective, rows):
    batch = make_batch(rows, "cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with fastcal.backend("native"), torch.cuda.stream(stream):
        eager_model = make_model(objective, "cuda")
        eager_step = warm_step(eager_model, batch)
        model = make_model(objective, "cuda")
        step = warm_step(model, batch)
        with torch.cuda.graph(graph, stream=stream):
            loss = step()
        for seed in range(1, 4):
            for tensor, fresh in zip(batch, make_batch(rows, "cuda"), strict=True):
                tensor.copy_(fresh)
            torch.manual_seed(seed)  # both then draw the same anchors and dropout
            graph.replay()
            torch.manual_seed(seed)
            torch.testing.assert_close(loss, eager_step())
        torch.testing.assert_close([*model.parameters()], [*eager_model.parameters()])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("classes", [2, 200])
def test_a_capture_takes_in_the_sort_and_the_vendors_product(classes):
    probs, labels = (x.cuda() for x in forecasts(2000, classes))
    graph = torch.cuda.CUDAGraph()
    with fastcal.backend("native"):
        fastcal.smmd_loss(probs, labels)
        with torch.cuda.graph(graph):
            loss = fastcal.smmd_loss(probs, labels)
        probs.copy_(forecasts(2000, classes)[0])
        graph.replay()
        assert loss == fastcal.smmd_loss(probs, labels)
