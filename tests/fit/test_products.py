import pytest
import torch

from ic_tool.fit import products


@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False), (True, True)])
def test_a_product_by_convolution_is_the_product(monkeypatch, transposed):
    monkeypatch.setattr(products, "_CONVOLVES_FASTER", True)
    factors = torch.randn(520, 530), torch.randn(530, 540)
    left, right = (each.T.contiguous().T if flag else each for each, flag in zip(factors, transposed, strict=True))
    torch.testing.assert_close(
        products.product(left, right).double(), left.double() @ right.double(), atol=1e-3, rtol=0
    )
