"""Ops and metrics as one would write them for speed. The ops are timed eager and compiled.

These are faster than fastcal's twins, and less exact than its kernels: the ALD underflows in the
tails, and the pair sum loses its digits when rows lie close together.
"""

import itertools
import math

import numpy as np
import torch
import torch.nn.functional as F


def ald_cdf(theta, sigma, kappa):
    d = math.sqrt(2) * (0.5 - theta) / sigma
    past_mode, kappa2 = d > 0, kappa.square()
    tail = torch.exp(d * torch.where(past_mode, -kappa, kappa.reciprocal())) / (1 + kappa2)
    return torch.where(past_mode, 1 - tail, kappa2 * tail)


def ald_probs(theta, sigma, kappa):
    cdf = ald_cdf(theta, sigma, kappa)
    return cdf / cdf.sum(-1, keepdim=True)


def ald_log_probs(theta, sigma, kappa):
    return ald_probs(theta, sigma, kappa).log()


def ald_nll(raw, labels):
    theta, *logs = raw.chunk(3, -1)
    cdf = ald_cdf(theta, *(x.clamp(-9, 10).exp() for x in logs))
    return (cdf.sum(-1, keepdim=True) / cdf.gather(-1, labels[:, None])).log().mean()


def icald_penalty(theta, sigma, kappa, anchors):
    cdf = ald_cdf(theta, sigma, kappa)
    return (cdf.max(-1).values / cdf.sum(-1) - anchors).abs().mean()


MANY_CLASSES = 64  # from here on, a matrix product gives distances sooner than pdist does


def normalised_if_binary(probs):
    return probs / probs.sum(1, keepdim=True) if probs.shape[1] == 2 else probs


def median_distance(points):
    distances = torch.pdist(points)
    return torch.where(distances > 0, distances, math.nan).nanmedian()


def gram_factors(points):
    """With two more columns, one product of these gives -d^2 / 2."""
    half_norms = -0.5 * points.square().sum(1, keepdim=True)
    ones = torch.ones_like(half_norms)
    return torch.cat([points, half_norms, ones], 1), torch.cat([points, ones, half_norms], 1)


def smmd_loss(probs, labels, centre=0):
    rows, classes = probs.shape
    probs = normalised_if_binary(probs)
    if classes < MANY_CLASSES:
        left, right = gram_factors(probs / median_distance(probs.detach()))
        kernel = (left @ right.T).exp()
    else:
        left, right = gram_factors(probs - centre)
        halves = left @ right.T
        # A row's partners are the half of the rows that follow it, round the end.
        doubled = torch.cat([halves.detach(), halves.detach()[:, : rows // 2]], 1)
        pairs = doubled.as_strided((rows, rows // 2), (doubled.shape[1] + 1, 1), 1)
        kernel = (halves / (-2 * pairs.median())).exp()
    residuals = F.one_hot(labels, classes) - probs
    off_diagonal = (residuals * (kernel @ residuals - residuals)).sum()
    return off_diagonal / (rows * (rows - 1))


def kce(probs, labels):
    rows, classes = probs.shape
    distances = torch.pdist(probs)
    kernel = torch.cdist(probs, probs).div_(distances[distances > 0].median())
    residuals = F.one_hot(labels, classes) - probs
    total = (residuals * (kernel.square_().mul_(-0.5).exp_() @ residuals)).sum()
    return math.sqrt(total) / rows


def feature_groups(features):
    above = (features > np.quantile(features, 0.5, 0, method="lower")).T.copy()
    for first, second in itertools.combinations([(side, ~side) for side in above], 2):
        for one, other in itertools.product(first, second):
            rows = np.flatnonzero(one & other)
            if 0.25 <= len(rows) / len(features) <= 0.75:
                yield rows


EDGES = np.arange(1, 15) / 15


def ece(scores, labels):
    return np.abs(np.bincount(EDGES.searchsorted(scores), labels - scores)).sum() / len(scores)


def ece_of_each_group(scores, labels, features):
    return max(ece(scores[rows], labels[rows]) for rows in feature_groups(features))


def binned_once(scores, labels, features):
    bins, residuals = EDGES.searchsorted(scores), labels - scores
    return max(
        np.abs(np.bincount(bins[rows], residuals[rows])).sum() / len(rows)
        for rows in feature_groups(features)
    )


def _phi(z):
    return torch.erfc(z * -math.sqrt(0.5))  # twice the CDF, which cancels


CDFS = {
    "normal": lambda mu, sigma: _phi((-1 - mu) / sigma),
    "logistic": lambda mu, s: torch.sigmoid((-1 - mu) / s),
    "exponential": lambda rate: torch.expm1(-2 * rate),
    "lognormal": lambda mu, sigma: _phi((math.log(0.1) - mu) / sigma),
    "weibull": lambda scale, shape: torch.expm1(-(shape * (0.1 / scale).log()).exp()),
}


def cdf_probs(family, *params):
    cdf = CDFS[family](*params)
    return cdf / cdf.sum(-1, keepdim=True)


def newton_temperature(logits, labels, chunk=256):
    """Newton's method on the inverse temperature, over chunks of rows that stay in cache."""
    own = logits.gather(1, labels[:, None]).double().sum()
    beta, low, high = 1.0, 0.0, math.inf
    for _ in range(30):
        slope, curvature = -own, 0
        for rows in logits.split(chunk):
            weighted = (beta * rows).softmax(1).mul_(rows)
            means = weighted.sum(1)
            slope = slope + means.sum()
            curvature = curvature + weighted.flatten().dot(rows.flatten()) - means.dot(means)
        low, high = (low, beta) if slope > 0 else (beta, high)
        step = -float(slope / curvature)
        if abs(step) < 1e-3 * beta:  # the error left is about its square
            return 1 / (beta + step)
        beta = beta + step if low < beta + step < high else min((low + high) / 2, 2 * beta)
    raise RuntimeError("no convergence")
