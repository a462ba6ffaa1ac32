import torch

from ic_tool.fit.wide_curvature import _eigen


def test_a_factor_that_fails_in_single_precision_is_decomposed_in_double(monkeypatch):
    eigh = torch.linalg.eigh

    def only_in_double(matrix):
        if matrix.dtype != torch.float64:
            raise torch.linalg.LinAlgError("failed to converge")
        return eigh(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", only_in_double)
    factor = torch.tensor([[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [0.0, 0.0, 0.0]])
    values, vectors = _eigen(factor)
    torch.testing.assert_close(vectors * values @ vectors.T, factor)
