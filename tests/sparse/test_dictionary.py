import jax
import numpy as np
from sklearn.decomposition import sparse_encode

from kernmeta.sparse import learn_dictionary
from tests.helpers import KEY


def test_planted_atoms_are_found_and_codes_equal_scikit_learns():
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(12, 10))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    x = (rng.normal(size=(3000, 12)) * (rng.random((3000, 12)) < 0.15)) @ atoms
    found = learn_dictionary(x, 16, l1=0.1, steps=105, batch_size=128)
    assert abs(atoms @ np.asarray(found.atoms).T).max(axis=1).min() > 0.98

    planted = found._replace(atoms=np.float32(np.r_[atoms, np.eye(4, 10)]))
    expected = sparse_encode(x[:300], np.float64(planted.atoms), alpha=0.1)
    np.testing.assert_allclose(planted.encode(x[:300], 1000), expected, atol=2e-3)
    encoder = planted.encoder(100)
    apply = jax.jit(lambda x: encoder.apply(*encoder.init(KEY, x), x, None)[0])
    np.testing.assert_allclose(apply(x[:5]), expected[:5], atol=2e-3)
    crowded = apply(np.r_[x[:1], 1e3 * x[1:5]])
    np.testing.assert_allclose(crowded[0], apply(x[:5])[0], atol=1e-6)
