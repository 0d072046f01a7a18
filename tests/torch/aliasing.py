"""Random programs of views and writes, whose arithmetic is exact."""

import random

import torch


def _view(rng, x):
    """A view that does not repeat an element, so that it can be written to."""
    dim = rng.randrange(x.dim()) if x.dim() else None
    if dim is None or x.numel() == 0:
        return x.unsqueeze(0)
    start = rng.randrange(x.shape[dim])
    views = [
        lambda: x.permute(rng.sample(range(x.dim()), x.dim())),
        lambda: x.select(dim, start),
        lambda: x.narrow(dim, start, rng.randint(1, x.shape[dim] - start)),
        lambda: x[(slice(None),) * dim + (slice(start // 2, None, rng.randint(1, 3)),)],
        lambda: x.unsqueeze(dim),
        lambda: x.diagonal(0, 0, -1) if x.dim() > 1 else x,
        lambda: x.view(-1) if x.is_contiguous() else x,
        lambda: x.unflatten(dim, (2, -1)) if x.shape[dim] % 2 == 0 else x,
        lambda: x.unfold(dim, 2, 2) if x.shape[dim] > 1 else x,
        lambda: x.chunk(2, dim)[-1],
    ]
    return rng.choice(views)()


def _write(rng, x, other):
    number = rng.randint(-3, 3)
    source = other.reshape(-1).repeat(x.numel())[: x.numel()].view(x.shape)
    writes = [
        lambda: x.add_(number),
        lambda: x.fill_(number),
        lambda: x.zero_(),
        lambda: x.copy_(source),
        lambda: x.sub_(source.to(x.dtype)),
        lambda: x.masked_fill_(source > 5, number),
        lambda: x.clamp_(max=7),
        lambda: x.index_fill_(0, torch.zeros(1, dtype=torch.int64, device=x.device), number) if x.dim() else x,
    ]
    rng.choice(writes)()


def program(seed, tensors, between=lambda rng: None):
    """Changes the tensors, and gives every one that it made."""
    rng, tensors = random.Random(seed), list(tensors)
    for _ in range(16):
        x, choice = rng.choice(tensors[-4:] + tensors[:2]), rng.random()
        if choice < 0.45:
            tensors.append(_view(rng, x))
        elif choice < 0.85:
            _write(rng, x, rng.choice(tensors))
        else:
            tensors.append(rng.choice([x.clone, lambda x=x: x * 2, lambda x=x: x.expand(2, *x.shape).sum(0)])())
        between(rng)
    return tensors


def inputs(device):
    return [torch.arange(48.0).view(2, 4, 6).to(device), torch.arange(15).view(3, 5).T.to(device)]
