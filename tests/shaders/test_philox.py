import numpy as np
import pytest
from scipy import stats

from filbert.kernel.frontend import kernel
from filbert.kernel.ir import Type
from filbert.kernel.language import cast, parallel, unrolled
from filbert.kernel.values import Array
from filbert.shaders.philox import Key, normal, philox, uniform
from tests.support.kernels import run

# The counter, the key and the result, from the file kat_vectors of Random123 (D. E. Shaw Research).
KNOWN_ANSWERS = [
    ([0, 0, 0, 0], [0, 0], [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@kernel
def encrypt(key: Key, counters: Array[int], words: Array[int]):
    for i in parallel(counters.size // 4):
        result = philox(key, [counters[4 * i + k] for k in unrolled(4)])
        for k in unrolled(4):
            words[4 * i + k] = result[k]


@kernel
def draw(key: Key, uniforms: Array[float], normals: Array[float]):
    for i in parallel(uniforms.size):
        words = philox(key, (i, 0, 0, 0))
        uniforms[i], normals[i] = uniform(words[0], words[1]), normal(philox(key, (i, 1, 0, 0)))


@kernel
def convert(words: Array[int], uniforms: Array[float]):
    for i in parallel(words.size):
        word = cast(words[i], Type.U32)
        uniforms[i] = uniform(word, word)


@pytest.mark.parametrize(("counter", "key", "expected"), KNOWN_ANSWERS)
def test_random123s_known_answers(device, counter, key, expected):
    counters = np.array(counter * 11)
    words = run(device, encrypt, key=Key.from_seed(key[0] | key[1] << 32), counters=counters, words=0 * counters)[
        "words"
    ]
    assert words.view(np.uint32).tolist() == expected * 11


@pytest.mark.parametrize("real", [Type.F32, Type.F64])
def test_uniforms_and_normals_have_their_distributions(device, real):
    results = run(device, draw, real, key=Key.from_seed(1), uniforms=np.zeros(200_000), normals=np.zeros(200_000))
    assert stats.kstest(results["uniforms"].astype(float), "uniform").pvalue > 1e-5
    assert stats.kstest(results["normals"].astype(float), "norm").pvalue > 1e-5


@pytest.mark.parametrize("real", [Type.F32, Type.F64])
def test_a_uniform_is_never_zero_or_one(device, real):
    lowest, highest = run(device, convert, real, words=np.array([0, -1]), uniforms=np.zeros(2))["uniforms"]
    assert lowest == 1 - highest == np.finfo(real.dtype).eps / 2
