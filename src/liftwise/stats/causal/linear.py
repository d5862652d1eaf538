"""Textbook models: unpenalised least squares and multinomial logit, whatever the matrix's rank."""

import numpy as np
from scipy.special import logsumexp, softmax

from liftwise.stats.causal.encoding import Matrix
from liftwise.stats.contrast import Floats, Ints


def whitener(centred: Matrix) -> Floats:
    """W such that `centred @ W` has orthonormal columns with the same span."""
    gram = (centred.T @ centred).astype(float)
    sizes = np.sqrt(np.diag(gram))
    sizes = np.where(sizes > 1e-10, sizes, np.inf)
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    real = values > 1e-12 * values.max(initial=0)
    return np.asarray(vectors[:, real] / np.sqrt(values[real]) / sizes[:, None])


def least_squares(inputs: Matrix, values: Floats) -> tuple[float, Floats]:
    """The intercept and the slopes."""
    means, level = inputs.mean(axis=0), values.mean()
    centred = inputs - means
    basis = whitener(centred)
    slopes = np.zeros(inputs.shape[1])
    for _ in range(2):  # The second pass recovers the digits that the normal equations lose.
        slopes += basis @ (basis.T @ (centred.T @ (values - level - centred @ slopes)))
    return float(level - means @ slopes), slopes


def logit(inputs: Matrix, arms: Ints) -> Floats:
    """Fitted probabilities, rows × arms. Where the arms separate, they approach 0 and 1."""
    n, variants = len(arms), int(arms.max())
    centred = inputs - inputs.mean(axis=0)
    x = np.column_stack([np.full(n, n**-0.5), centred @ whitener(centred)])
    observed = arms[:, None] == np.arange(1, variants + 1)

    def likelihood(index: Floats) -> float:
        return float(np.sum(index[np.arange(n), arms] - logsumexp(index, axis=1)))

    index = np.tile(np.log(np.bincount(arms) / np.sum(arms == 0)), (n, 1))
    for _ in range(40):
        p = softmax(index, axis=1)[:, 1:]
        pairs = range(variants)
        hessian = np.block([[x.T * (p[:, a] * ((a == b) - p[:, b])) @ x for b in pairs] for a in pairs])
        gradient = (x.T @ (observed - p)).T.ravel()
        step = np.linalg.lstsq(hessian, gradient, rcond=1e-13)[0]
        move = np.column_stack([np.zeros(n), x @ step.reshape(variants, -1).T])
        current = likelihood(index)
        while likelihood(index + move) < current - 1e-12 * n:
            move /= 2
        index += move
        if gradient @ step < 1e-10:
            break
    return np.asarray(softmax(index, axis=1))
